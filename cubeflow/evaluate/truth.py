"""Read a catalogue of the sources that a cube is known to hold."""

import os
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry

_ALIASES = {"line_flux_integral": "flux", "central_freq": "freq"}  # the SKA challenge's names
_BINARY = {".fits", ".fit", ".vot", ".xml"}


def read_truth(truth: Any, geometry: Geometry, flux_unit: u.UnitBase) -> Table:
    """The `x y z flux` of a table or a file. Pixels come from `ra dec freq` if it has no `x y z`."""
    try:
        table = read_table(Path(truth).expanduser()) if isinstance(truth, str | os.PathLike) else truth
        if not isinstance(table, Table):
            raise CubeflowError(f"truth must be an astropy Table or a path, not {truth!r}")
        columns = {_ALIASES.get(key := name.strip().lower(), key): table[name] for name in table.colnames}
        if "flux" not in columns or not ({*"xyz"} <= set(columns) or {"ra", "dec", "freq"} <= set(columns)):
            raise CubeflowError(
                f"truth needs flux, and x y z or ra dec freq, but has {table.colnames}; text needs "
                "the names on its first line, and as many values on each, split by spaces, tabs or commas"
            )
        if {*"xyz"} <= set(columns):
            x, y, z = (numbers_in(columns[axis], axis, u.pix) for axis in "xyz")
        else:
            world = (("ra", u.deg), ("dec", u.deg), ("freq", u.Hz))
            x, y, z = to_pixels(geometry, *(numbers_in(columns[name], name, unit) for name, unit in world))
        return Table({"x": x, "y": y, "z": z, "flux": numbers_in(columns["flux"], "flux", flux_unit)})
    except CubeflowError as error:
        raise error.about(truth) from None


def read_table(path: Path) -> Table:
    options = (
        {} if _BINARY & {*map(str.lower, path.suffixes)} else {"format": "ascii", "encoding": "utf-8-sig"}
    )
    try:
        table = Table.read(path, **options)
    except OSError as error:
        raise CubeflowError(error.strerror or str(error)) from None
    except UnicodeError:
        raise CubeflowError("a text table must be saved as UTF-8") from None
    except ValueError:
        raise CubeflowError(
            "not a table: give one line of column names, then a line of as many values for each source"
        ) from None
    if any(line.startswith("%ECSV") for line in table.meta.get("comments", ())):  # its units are lost
        raise CubeflowError("its ECSV header is damaged, or does not list the columns below it")
    return table


def numbers_in(column: Any, name: str, unit: u.UnitBase) -> np.ndarray:
    """A column's values in `unit`, which it is taken to have if it names none."""
    values = np.empty(len(column))
    for row, value in enumerate(getattr(column, "value", column).tolist()):
        try:
            values[row] = float(value)
        except (TypeError, ValueError):
            values[row] = np.nan
        if not np.isfinite(values[row]):
            shown = "empty" if value is None else repr(value)
            raise CubeflowError(f"the {name} of source {row + 1} must be a finite number, and is {shown}")
    try:
        return values * u.Unit(column.unit or unit).to(unit)
    except ValueError:
        raise CubeflowError(f"{name} is in {column.unit}, which does not convert to {unit}") from None


def to_pixels(
    geometry: Geometry, ra: np.ndarray, dec: np.ndarray, freq: np.ndarray
) -> tuple[np.ndarray, ...]:
    channels = np.arange(-1, geometry.shape[0] + 1)
    frequencies = geometry.frequency(channels)
    if geometry.wcs.wcs.lngtyp.strip() != "RA" or not np.isfinite(frequencies).all():
        raise CubeflowError("the cube has no equatorial coordinates or no frequencies, so truth needs x y z")
    order = np.argsort(frequencies)
    x, y = geometry.wcs.celestial.wcs_world2pix(ra, dec, 0)
    return x, y, np.interp(freq, frequencies[order], channels[order])

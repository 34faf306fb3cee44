"""From a list of places on the sky and in the spectrum to a cube's pixels."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import ICRS, Angle, Galactic, SkyCoord
from astropy.table import Column, Table

from cubeflow.core.column_names import columns_of, named_frame, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.line_list import REST, centroid_of
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import sky_to_pixels
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.frames import frame_of
from cubeflow.io.tables.mpdaf_sources import read_sources
from cubeflow.io.tables.read import read_table
from cubeflow.io.tables.sky_forms import with_ra_dec

log = logging.getLogger("cubeflow")
CATALOG = "catalog.ecsv"  # in a run's folder
KMS = u.km / u.s
_USUAL = {"oii": "oii3727", "oiii": "oiii5007", "nii": "nii6583", "nev": "nev3426", "neiii": "neiii3869"}
_SPECTRAL = ("freq", "wavelength", "channel", "velocity", "v_rad", "redshift")  # the most direct first


def as_table(source: Any) -> Table:
    """From a file, a run, a folder of MPDAF sources, a Table, a DataFrame, a SkyCoord, or dicts."""
    return with_ra_dec(source if isinstance(source, SkyCoord) else _table(source))


def _table(source: Any) -> Table:
    if isinstance(source, str | os.PathLike):
        if not (place := Location(source)).is_file() and (place / CATALOG).is_file():
            return read_table(place / CATALOG)
        return read_sources(place) if place.is_local and Path(place.url).is_dir() else read_table(place)
    try:
        return Table.from_pandas(source) if hasattr(source, "to_numpy") else Table(source, copy=False)
    except (TypeError, ValueError):
        raise CubeflowError(f"a list of sources must be a path or a table, not {source!r:.60}") from None


def locate_sources(
    table: Table, geometry: Geometry, line: str | None = None, *, spectral: bool = True
) -> Table:
    """The `x y z` of each row, NaN where it has a gap. `line` is the one that an optical redshift places.

    Without `spectral`, a list may give places on the sky alone.
    """
    columns = columns_of(table)
    pixels = {"x", "y"} <= set(columns)
    sky = next((pair for pair in (("ra", "dec"), ("l", "b")) if set(pair) <= set(columns)), None)
    if sky and geometry.wcs.has_celestial:
        x, y = sky_to_pixels(geometry, sky_of(table, sky))
    elif pixels:
        sky, (x, y) = None, (numbers_in(columns[axis], axis, u.pix, gaps=True) for axis in "xy")
    elif sky:
        raise CubeflowError("the cube has no sky coordinates, so the list needs x and y")
    else:
        raise CubeflowError(f"a list needs ra and dec, l and b, or x and y; this has {table.colnames}")
    if "z" in columns:
        if sky and pixels and not set(_SPECTRAL) & set(columns):
            raise CubeflowError(
                "beside both ra dec and x y, z may be a channel or a redshift: name it as one"
            )
        columns.setdefault("channel" if pixels else "redshift", columns["z"])
    if not (given := [name for name in _SPECTRAL if name in columns]) and spectral:
        raise CubeflowError(f"a list needs one of {', '.join(_SPECTRAL)}; this has {table.colnames}")
    z, used, problems = np.full(len(table), np.nan), [], []
    for name in given:
        if np.isnan(z).any():
            try:
                z = np.where(np.isnan(z), _channels(name, columns, geometry, line), z)
                used.append(name)
            except _Unconvertible as problem:
                problems.append(problem)
    if problems and np.isnan(z).all():
        raise problems[0]
    if not table.meta.get("placed"):  # a list that has been through here has no more to say
        log.info("placed by %s", ", ".join([*(sky or "xy"), *used]))
    return Table({"x": x, "y": y, "z": z}, meta={"placed": True})


def to_channels(axis: Callable[[np.ndarray], np.ndarray], values: np.ndarray, channels: int) -> np.ndarray:
    """Invert a spectral axis, and continue it straight beyond the band."""
    from scipy.interpolate import make_interp_spline  # slow to import, and most searches need none

    z = np.arange(-1, channels + 1)
    if not np.isfinite(grid := axis(z)).all():
        raise _Unconvertible(
            "the cube has no rest frequency or no spectral axis to match: give --rest-frequency, or channels"
        )
    return make_interp_spline(np.sort(grid), z[np.argsort(grid)], k=1)(values)


class _Unconvertible(CubeflowError):
    """Another column may serve."""


def sky_of(table: Table, names: tuple[str, str]) -> SkyCoord:
    """The positions in the columns `ra dec` or `l b`, in the frame that the table states."""
    lon, lat = (degrees_in(columns_of(table)[name], name) for name in names)
    if len(wrong := np.flatnonzero((abs(lat) > 90) | (abs(lon) > 360))):
        place = f"{lon[wrong[0]]:g}, {lat[wrong[0]]:g}"
        raise CubeflowError(f"source {wrong[0] + 1} is at {place} degrees, which is not on the sky")
    frame = Galactic() if names[0] == "l" else named_frame(frame_of(table))
    return SkyCoord(lon, lat, unit=u.deg, frame=ICRS() if frame is None else frame)


def degrees_in(column: Any, name: str) -> np.ndarray:
    """A column of angles, NaN where it has a gap. Sexagesimal right ascensions are in hours."""
    if np.asarray(column).dtype.kind not in "USO":
        return numbers_in(column, name, u.deg, gaps=True)
    degrees = np.full(len(column), np.nan)
    for row, value in enumerate(column.tolist()):
        if value is None or not (
            text := (value.decode() if isinstance(value, bytes) else str(value)).strip()
        ):
            continue
        parts = re.search(r"\d[\s:]+\d", text)
        unit = (u.hourangle if name == "ra" else u.deg) if parts else column.unit or u.deg
        try:
            with warnings.catch_warnings(action="ignore"):  # of 60.0 seconds
                degrees[row] = Angle(text.replace(",", ".").replace("’", "'"), unit).deg
        except (TypeError, ValueError):
            raise CubeflowError(f"the {name} of source {row + 1} must be an angle, and is {text!r}") from None
    return degrees


def _channels(name: str, columns: Mapping[str, Any], geometry: Geometry, line: str | None) -> np.ndarray:
    column, count = columns[name], geometry.shape[0]
    if name == "channel":
        return numbers_in(column, name, u.pix, gaps=True)
    if name == "wavelength":
        if not geometry.is_optical:
            raise _Unconvertible("the list has wavelengths, and the cube is not optical")
        return to_channels(geometry.wavelength, numbers_in(column, name, u.AA, gaps=True), count)
    if name == "freq":
        hz = numbers_in(column, name, u.Hz, gaps=True)
        if column.unit is None and (hz > 0).any() and np.isfinite(middle := geometry.frequency(count / 2)):
            hz *= 1000 ** np.clip(np.round(np.log10(middle / np.median(hz[hz > 0])) / 3), 0, 3)  # kHz to GHz
        return to_channels(geometry.frequency, hz, count)
    shift = numbers_in(column, name, u.one, gaps=True) if name == "redshift" else _speeds(column, name)
    stretch = 1 / (1 - np.minimum(shift, 1 - 1e-9)) if name == "v_rad" else 1 + shift
    if geometry.is_optical:
        return to_channels(geometry.vacuum_wavelength, stretch * _rest(columns, line), count)
    return to_channels(lambda z: 1 / geometry.frequency_ratio(z), stretch, count)


def _speeds(column: Column, name: str) -> np.ndarray:
    return numbers_in(column, name, KMS, gaps=True) / C_KMS


def _rest(columns: Mapping[str, Any], line: str | None) -> Any:
    """Vacuum wavelengths in Å, from names or numbers."""
    if line is None and "line" not in columns:
        raise _Unconvertible("a redshift needs a line: give --line, such as Halpha, or a column of that name")
    names = [line] if line is not None else columns["line"].tolist()
    rests = {name: rest_wavelength(str(name)) if name else np.nan for name in set(names)}
    return np.array([rests[name] for name in names])


def rest_wavelength(line: str) -> float:
    """In Å and in vacuum, of a line named by as much as tells it from the others, or given as a number."""
    return float(line) if re.fullmatch(r"\d+(\.\d*)?", line) else float(centroid_of(line_named(line)))


def line_named(line: str) -> str:
    """The full name of a line that is named by as much as tells it from the others."""

    def key(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower().replace("α", "alpha").replace("β", "beta"))

    # OII is no short form of OIII.
    short = _USUAL.get(key(line), key(line))
    found = [name for name in REST if re.match(f"{re.escape(short)}(?!i)", key(name))]
    if len(found) != 1:
        raise CubeflowError(f"line {line!r} must be a wavelength in Å, or one of {', '.join(found or REST)}")
    return found[0]

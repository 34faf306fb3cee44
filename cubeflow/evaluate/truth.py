"""Read a catalogue of the sources that a cube is known to hold."""

import os
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.io.positions import to_channels
from cubeflow.io.tables import read_table
from cubeflow.model.columns import columns_of, numbers_in
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry


def read_truth(truth: Any, geometry: Geometry, flux_unit: u.UnitBase) -> Table:
    """The `x y z flux` of a table or a file. Pixels come from `ra dec freq` if it has no `x y z`."""
    try:
        table = read_table(truth) if isinstance(truth, str | os.PathLike) else truth
        if not isinstance(table, Table):
            raise CubeflowError(f"truth must be an astropy Table or a path, not {truth!r}")
        columns = columns_of(table)
        if "flux" not in columns or not ({*"xyz"} <= set(columns) or {"ra", "dec", "freq"} <= set(columns)):
            raise CubeflowError(f"truth needs flux, and x y z or ra dec freq, but has {table.colnames}")
        if {*"xyz"} <= set(columns):
            x, y, z = (numbers_in(columns[axis], axis, u.pix) for axis in "xyz")
        else:
            world = (("ra", u.deg), ("dec", u.deg), ("freq", u.Hz))
            x, y, z = to_pixels(geometry, *(numbers_in(columns[name], name, unit) for name, unit in world))
        return Table({"x": x, "y": y, "z": z, "flux": numbers_in(columns["flux"], "flux", flux_unit)})
    except CubeflowError as error:
        raise error.about(truth) from None


def to_pixels(
    geometry: Geometry, ra: np.ndarray, dec: np.ndarray, freq: np.ndarray
) -> tuple[np.ndarray, ...]:
    """In the cube's own equatorial frame."""
    if geometry.wcs.wcs.lngtyp.strip() != "RA" or not np.isfinite(geometry.frequency(0)):
        raise CubeflowError("the cube has no equatorial coordinates or no frequencies, so truth needs x y z")
    x, y = geometry.wcs.celestial.wcs_world2pix(ra, dec, 0)
    return x, y, to_channels(geometry.frequency, freq, geometry.shape[0])

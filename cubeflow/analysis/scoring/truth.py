"""Read a catalogue of the sources that a cube is known to hold."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.column_names import columns_of, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.io.tables.frames import frame_of
from cubeflow.io.tables.positions import as_table, degrees_in, locate_sources

_SKY = ("ra", "dec", "l", "b")


def read_truth(truth: Any, geometry: Geometry, flux_unit: u.UnitBase) -> Table:
    """The `x y z flux` of a table or a file. Without `x y z`, it is placed as any list is."""
    try:
        columns = columns_of(table := as_table(truth))
        if "flux" not in columns:
            raise CubeflowError(f"truth needs flux, and x y z or ra dec freq, but has {table.colnames}")
        if {*"xyz"} <= set(columns):
            places = Table({axis: numbers_in(columns[axis], axis, u.pix) for axis in "xyz"})
        else:
            places = _on_sky(table, geometry)
        places["flux"] = numbers_in(columns["flux"], "flux", flux_unit)
    except CubeflowError as error:
        raise error.about(truth) from None
    return places


def _on_sky(table: Table, geometry: Geometry) -> Table:
    """A table that names no frame is in the cube's. A gap is refused: its source would pass for noise."""
    own = geometry.sky_frame if geometry.wcs.wcs.lngtyp.strip() == "RA" else ""
    places = locate_sources(Table(table, meta={"sky_frame": frame_of(table) or own}), geometry)
    given = [degrees_in(each, name) for name, each in columns_of(table).items() if name in _SKY]
    if len(gaps := np.flatnonzero(np.isnan(sum(given or [places["x"], places["y"]], places["z"])))):
        raise CubeflowError(f"source {gaps[0] + 1} has a gap in its position or its frequency")
    return places

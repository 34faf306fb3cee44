"""Where chains start: at peaks, and at the sources of a user's list."""

import logging
from typing import Any

import numpy as np
from astropy.table import Table
from scipy import spatial

from cubeflow.core.column_names import columns_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.io.tables.positions import as_table, locate_sources
from cubeflow.optical.selfi.sampler.groups import LISTED, PLACE, SNR

log = logging.getLogger("cubeflow")
_UNMEASURED = 4.0  # the S/N that a listed source is given: the list must not vouch for it
_PLACES = ("x", "y", "z", "ra", "dec", "l", "b", "wavelength", "channel")
_SAME = 0.5  # widths


def read_sources(sources: Any, geometry: Geometry) -> Table:
    """A list's sources in the cube, as `x y channel white`. `channel` is NaN for a source without a line."""
    try:
        table = Table() if sources is None else as_table(sources)
        if not len(table):
            return Table(names=("x", "y", "channel", "white"), dtype=(float, float, float, bool))
        columns = columns_of(table)
        kept = {name: columns[name] for name in _PLACES if name in columns}
        if "x" not in kept:
            kept.pop("z", None)  # a redshift, which places no line
        if "redshift" in columns or "z" not in kept:
            kept.setdefault("wavelength", np.full(len(table), np.nan))
        listed = locate_sources(Table(kept, meta=table.meta), geometry)
        places = np.transpose([np.nan_to_num(listed["z"]), listed["y"], listed["x"]])
        inside = (abs(2 * places + 1 - geometry.shape) < geometry.shape).all(1)
        if not inside.any():
            raise CubeflowError(f"none of the {len(table)} listed sources lies within the cube")
    except CubeflowError as error:
        raise error.about(sources) from None
    if not inside.all():
        log.warning(
            "%d of %d listed sources lie outside the cube, or have a gap", (~inside).sum(), len(table)
        )
    listed["white"] = np.isnan(listed["z"])
    for name in table.colnames:
        if name.lower() in ("white", "continuum"):
            listed["white"] |= [str(value).lower() in ("true", "1", "1.0") for value in table[name]]
    listed.rename_column("z", "channel")
    return listed[inside]


def seed_rows(found: np.ndarray, listed: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The seeds of `fit_group`, from rows of (z, y, x, snr) and the (z, y, x) that a user listed."""
    seeds, listed = np.column_stack([found, np.zeros(len(found))]), np.unique(listed.round(), axis=0)
    positive = np.flatnonzero(found[:, SNR] > 0)
    distance, nearest = spatial.KDTree(found[positive, PLACE] / widths).query(listed / widths)
    seeds[positive[nearest[distance < _SAME]], LISTED] = 1
    new = listed[distance >= _SAME]
    return np.concatenate([seeds, np.column_stack([new, np.tile([_UNMEASURED, 1], (len(new), 1))])])

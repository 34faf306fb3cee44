"""Sources that were accepted by eye stay in a rerun's catalogue, though they fall below its cut."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table, vstack

from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.radio.masking.from_peaks import SEED_RELIABILITY
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.noise.model import Noise
from cubeflow.run.mark_matching import match_marks, places_of
from cubeflow.run.marks import read_marks

log = logging.getLogger("cubeflow")


def radio_listed(
    cube: xr.DataArray, masks: Masks, noise: Noise, cut: float, marks: Any
) -> tuple[Table, Masks]:
    """The catalogue and masks of the sources that reach the reliability `cut`, or were accepted."""
    listed = np.asarray(masks.peaks["reliability"] >= cut)
    catalog = measure_sources(cube, kept := masks.select(listed), noise)
    if listed.all() or (lost := _lost(marks, catalog)) is None:
        return catalog, kept
    listed[~listed] = _found(lost, measure_sources(cube, masks.select(~listed), noise))
    if listed.sum() == len(catalog):
        return catalog, kept
    return measure_sources(cube, kept := masks.select(listed), noise), kept


def optical_listed(tables: Callable[..., tuple[Table, Table]], cut: float, marks: Any) -> tuple[Table, Table]:
    """Likewise the catalogue and lines, which `tables(min_reliability=)` makes. The restored come last."""
    catalog, lines = tables(min_reliability=cut)
    if cut <= SEED_RELIABILITY or (lost := _lost(marks, catalog, lines)) is None:
        return catalog, lines
    weak, weak_lines = tables(min_reliability=SEED_RELIABILITY)
    weak = weak[_found(lost, weak, weak_lines)]
    ids = dict(zip(weak["id"], range(len(catalog) + 1, len(catalog) + len(weak) + 1), strict=True))
    weak_lines = weak_lines[np.isin(weak_lines["source"], weak["id"])]
    weak["id"][:], weak_lines["source"][:] = list(ids.values()), [ids[n] for n in weak_lines["source"]]
    # Without its line, an emitter's continuum was listed as a source of its own.
    shared = np.isin(column(catalog, "continuum_snr"), column(weak, "continuum_snr"))
    is_host = shared & (catalog["n_lines"] == 0)
    return vstack([catalog[~is_host], weak]), vstack([lines, weak_lines])


def _lost(marks: Any, catalog: Table, lines: Table | None = None) -> Table | None:
    """The accepted positions at which the catalogue has no source, if there are any."""
    if marks is None:
        return None
    table = read_marks(marks)
    is_free = ~np.isin(np.arange(len(table)), match_marks(places_of(catalog, lines), table))
    lost = table[is_free & (table["mark"] == "accept")]
    return lost if len(lost) else None


def _found(lost: Table, weak: Table, lines: Table | None = None) -> np.ndarray:
    if (found := match_marks(places_of(weak, lines), lost) >= 0).any():
        log.info("kept below the reliability cut, as accepted: %d", found.sum())
    return found

"""From any optical finder's peaks to the tables and masks of its result."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.mask_runs import labels_at
from cubeflow.core.options import only
from cubeflow.detection.finder import Accepted
from cubeflow.optical.matched.continuum_sources import find_continuum_sources
from cubeflow.optical.measure.listing import listed_objects
from cubeflow.optical.measure.objects import measure_lines
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.options import RedshiftOptions
from cubeflow.optical.redshift.user_prior import read_prior
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.resolved.search import resolve_sources

_PRIOR_LINES = 0.5  # that a cube is expected to hold before any is seen
_OVERSTATED = 2  # the factor in the odds from which the peaks are worth judging again


def listed_sources(
    cube: xr.DataArray,
    peaks: Table,
    noise: OpticalNoise,
    options: Any,
    accepted: Accepted | None,
    **more: Any,
) -> dict[str, Any]:
    """The fields of a `Result` that `resolve_sources` gives. `more` goes to `measure_lines`."""
    more = more or {"continuum": find_continuum_sources(cube, noise)}

    def listed(peaks: Table) -> dict[str, Any]:
        tables = partial(measure_lines, cube, peaks, noise, **only(RedshiftOptions, options), **more)
        catalog, lines = listed_objects(tables, options["min_reliability"], accepted)
        return resolve_sources(cube, noise, catalog, lines, more["continuum"], read_prior(options))

    found = listed(peaks)
    again = _judged_again(peaks, found["line_masks"])
    return found if again is None else listed(again)


def _judged_again(peaks: Table, masks: LineMasks) -> Table | None:
    """The many knots and lines of one large source overstate how common lines are in the rest of the cube.

    None if they hardly do.
    """
    if not len(masks.runs) or not len(peaks):
        return None
    places = np.column_stack([peaks[axis] for axis in "zyx"]).round().clip(0).astype(int)
    real, is_inside = np.asarray(peaks["reliability"]), labels_at(masks.runs, masks.mask, places) >= 0
    factor = (real.sum() + _PRIOR_LINES) / (real[~is_inside].sum() + len(set(masks.source)) + _PRIOR_LINES)
    if factor < _OVERSTATED or not (real[~is_inside] > 0.1).any():
        return None
    peaks = peaks.copy()
    peaks["reliability"] = np.where(is_inside, real, real / (real + factor * (1 - real)))
    return peaks

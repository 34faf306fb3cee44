"""Grow the apertures of detected sources along their curves of growth."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from cubeflow.radio.measure.tuning import SIGNIFICANT

# The fluxes and their errors for these rows, radii and widths.
Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_STEP, _MOST_STEPS = np.sqrt(2), 8


def grow_apertures(
    measure: Measure,
    places: np.ndarray,
    sizes: np.ndarray,
    free: np.ndarray,
    flux: np.ndarray,
    error: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The (radius, width) of each row after those that are `free` have grown, and if a neighbour forbade.

    A size grows while that adds significant flux, and then one step more, which holds the faint rim.
    No radius grows past halfway to another detected row. `places` are (velocity, y, x), in the sizes' units.
    """
    start, sizes, flux, error = sizes, sizes.copy(), flux.copy(), error.copy()
    detected, blended = flux > SIGNIFICANT * error, np.zeros(len(sizes), bool)
    room, growing = np.maximum(_room(places, sizes, detected), sizes[:, 0]), free & detected[:, None]
    for axis in [0, 1] * _MOST_STEPS:
        if not len(rows := np.flatnonzero(growing[:, axis])):
            continue
        larger = sizes[rows]
        larger[:, axis] *= _STEP
        more, more_error = measure(rows, *larger.T)
        # What a step adds is at least as noisy as this, whatever the noise's correlation.
        added_error = np.sqrt(np.maximum(more_error**2 - error[rows] ** 2, (_STEP - 1) * error[rows] ** 2))
        gained, fits = more - flux[rows] > SIGNIFICANT * added_error, larger[:, 0] <= room[rows]
        taken = fits & np.isfinite(more) & (gained | (sizes > start)[rows, axis])
        for kept, new in ((sizes, larger), (flux, more), (error, more_error)):
            kept[rows[taken]] = new[taken]
        growing[rows, axis] = gained & fits
        blended[rows] |= gained & ~fits
    return sizes, blended


def _room(places: np.ndarray, sizes: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Half the distance on the sky to the nearest detected row whose window overlaps and aperture differs."""
    room, rows = np.full(len(places), np.inf), np.flatnonzero(detected)
    if len(rows) > 1:
        distance, nearest = KDTree(places[rows, 1:]).query(places[rows, 1:], min(len(rows), 2 * _MOST_STEPS))
        others, own = rows[nearest], rows[:, None]
        overlap = 2 * abs(places[others, 0] - places[own, 0]) < sizes[others, 1] + sizes[own, 1]
        room[rows] = np.where(overlap & (distance > sizes[own, 0]), distance / 2, np.inf).min(1)
    return room

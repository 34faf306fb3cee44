"""Weigh candidates found in other data, such as denoised data, against the cube itself."""

import itertools
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

from cubeflow.core.errors import CubeflowError
from cubeflow.radio.matched.peaks import find_peaks
from cubeflow.radio.noise.model import Noise, require_radio


def rate_candidates(
    cube: Any,
    candidates: Table,
    noise: Noise,
    *,
    threshold: float = 4.3,
    min_width: float | None = None,
    tile: Any = None,
) -> Table:
    """Fit the templates of `find_peaks` at each candidate, for its strength and extent. This reads the cube.

    A template is free to move to where it fits best, as long as it still covers the candidate.

    Parameters
    ----------
    cube : cube
    candidates : astropy.table.Table
        With `x y z`, and optionally `sign`, which is -1 for a candidate of the negated cube.
    noise : Noise
    threshold, min_width : float
        As for `find_peaks`.
    tile : (z, y, x), optional

    Returns
    -------
    astropy.table.Table
        The candidates above the threshold, in the form that `find_peaks` gives, so that
        `estimate_reliability` and `grow_masks` take it. `candidate` is the row that each came from.
    """
    require_radio(cube, noise)
    if missing := {"x", "y", "z"} - set(candidates.colnames):
        raise CubeflowError(f"candidates lacks the columns {sorted(missing)}")
    places = np.column_stack([np.asarray(candidates[axis], float) for axis in "zyx"])
    voxels = np.rint(places)
    if len(outside := voxels[~((voxels >= 0) & (voxels < noise.shape)).all(1)]):
        raise CubeflowError(f"the candidate at x, y, z = {outside[0, ::-1].tolist()} lies outside the cube")
    signs = np.sign(np.asarray(candidates["sign"])) if "sign" in candidates.colnames else np.ones(len(places))
    peaks = find_peaks(cube, noise, threshold=threshold, min_width=min_width, tile=tile)
    peaks["candidate"] = _covered(peaks, places, signs)
    return peaks[peaks["candidate"] >= 0]


def _covered(peaks: Table, places: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """For each peak, the nearest place of its sign that its template covers, or -1.

    A template covers its channels and a cell more at each end, and the sky out to its FWHM.
    """
    found, cell = np.full(len(peaks), -1), peaks.meta["factors"][0]
    centres = np.column_stack([peaks[axis] for axis in "zyx"])
    reach = np.column_stack([peaks["width"] / 2 + cell, peaks["size"], peaks["size"]])
    unit = reach.min(0, initial=np.inf)
    nearby = KDTree(places / unit).query_ball_point(centres / unit, (reach / unit).max(1), p=np.inf)
    peak = np.repeat(np.arange(len(peaks)), [len(each) for each in nearby])
    place = np.fromiter(itertools.chain.from_iterable(nearby), int)
    dz, dy, dx = ((places[place] - centres[peak]) / reach[peak]).T
    apart = np.maximum(abs(dz), np.hypot(dy, dx))
    pairs = np.flatnonzero((apart <= 1) & (signs[place] == np.sign(peaks["snr"])[peak]))
    pairs = pairs[np.lexsort((place[pairs], apart[pairs]))]
    rows, nearest = np.unique(peak[pairs], return_index=True)
    found[rows] = place[pairs[nearest]]
    return found

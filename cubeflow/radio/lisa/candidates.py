"""Weigh candidates found in other data, such as denoised data, against the cube itself."""

from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import correlate
from cubeflow.detection.sky_filters import SIZES, STRIDES
from cubeflow.engine.places import map_places
from cubeflow.engine.tiling import coarse_tile
from cubeflow.radio.lisa.boxcars import best_boxcars
from cubeflow.radio.matched.bank import PLAIN_SHARE, SIZE, SNR, WIDTH, Bank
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
    geometry = Geometry.of(cube)
    places = np.rint(np.column_stack([np.asarray(candidates[axis], float) for axis in "zyx"]))
    if len(outside := places[~((places >= 0) & (places < geometry.shape)).all(1)]):
        raise CubeflowError(f"the candidate at x, y, z = {outside[0, ::-1].tolist()} lies outside the cube")
    bank = Bank.of(geometry, noise, threshold, min_width)
    grid, factors = bank.grid, np.array(bank.grid.factors)
    sign = np.sign(np.asarray(candidates["sign"])) if "sign" in candidates.colnames else np.ones(len(places))
    # A search that lists no peak still measures each template's scatter along the band.
    search = find_peaks(cube, noise, threshold=np.inf, min_width=min_width, tile=tile).meta
    fits = map_places(
        grid.voxels(cube, noise),
        "rate",
        partial(_fit, bank, search["noise_excess"]),
        np.column_stack([places // factors, sign]).astype(int),
        (int(bank.widths[-1]), *[bank.filters.reach + 1] * 2),
        None if tile is None else coarse_tile(tile, grid.factors),
    ).reshape(-1, SIZE + 1)
    fits[:, SNR] = sign * np.maximum(fits[:, SNR], 0)
    peaks, peaks["candidate"] = bank.table(fits, search["searched_voxels"])
    peaks.meta["noise_excess"] = search["noise_excess"]
    return peaks


def _fit(bank: Bank, excess: np.ndarray, cells: np.ndarray, box: Box, places: np.ndarray) -> np.ndarray:
    """The best template near each (z, y, x, sign), as a row of peaks."""
    filters, gains, fits = bank.filters, bank.gains[:, box.slices[0]], []
    filtered, sign = correlate(cells, filters.rows, filters.columns), places[:, -1]
    for size in range(len(SIZES)):
        if size:  # the bank's cascade, with its taps spread out in place of a coarser grid
            stride, taps = STRIDES[size - 1], filters.cascade[size - 1]
            taps = np.kron(taps, np.eye(stride)[0])[: (len(taps) - 1) * stride + 1]
            correlate(filtered, taps, taps, out=filtered)
        scatter = excess[size, :, box.slices[0]]
        best = best_boxcars(filtered, places, bank.widths, gains / scatter / filters.sigma[size])
        # The weighted filter rings around bright sources, so plain smoothing must confirm it.
        rows = np.flatnonzero(best[:, SNR] > bank.threshold)
        at, width = best[rows, :WIDTH].astype(int), best[rows, WIDTH].astype(int)
        plain = bank.plain_snr(cells, box, at, width, size) * sign[rows] / scatter[width, at[:, 0]]
        best[rows, SNR] = np.minimum(best[rows, SNR], plain / PLAIN_SHARE)
        fits.append(np.column_stack([best[:, :WIDTH] + box.start, best[:, WIDTH:], np.full(len(best), size)]))
    stacked = np.array(fits)
    return stacked[stacked[..., SNR].argmax(0), np.arange(len(places))]

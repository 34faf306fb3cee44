"""Search a cube, and its negative, with the template bank."""

import math
from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.excess import noise_excess
from cubeflow.detection.scan import scan
from cubeflow.detection.sky_filters import SIZES, STRIDES
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.tiling import coarse_tile, plan_tile, total_threads
from cubeflow.radio.matched.bank import PLAIN_SHARE, SIZE, SNR, WIDTH, Bank, Z
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise, require_radio

_BYTES_PER_CELL = 19  # the cells twice, and their filtered copies
_LONG_BAND, _LEAST_STEP = 64, 8  # planes
_STEPS = (1, int(STRIDES[-1]), int(STRIDES[-1]))  # at which a box starts, so that all share one coarse grid


def find_peaks(
    cube: Any, noise: Noise, *, threshold: float = 4.3, min_width: float | None = None, tile: Any = None
) -> Table:
    """Find the positive and negative peaks of a bank of noise-weighted templates.

    Templates are 1 to 5.7 beams across and up to 650 km/s wide, or 2,000 km/s above 10 GHz.
    This reads the cube once.

    Parameters
    ----------
    cube : cube
    noise : Noise
    threshold : float
        The least signal-to-noise ratio to list.
    min_width : float, optional
        The narrowest template in km/s. By default it is four channels, kept within 8 to 34 km/s.
    tile : (z, y, x), optional

    Returns
    -------
    astropy.table.Table
        One row for each feature, strongest first: `x y z`, signed `snr`, the best template's `size`
        (FWHM in pixels) and `width` (channels). `meta` describes the search, for the later stages.
    """
    require_radio(cube, noise)
    bank = Bank.of(Geometry.of(cube), noise, threshold, min_width)
    grid, halo = bank.grid, _halo(bank)
    whole, voxels = Box.whole(grid.shape), grid.voxels(cube, noise)
    planned, step = _tile(bank, voxels)
    cores = whole.split(planned if tile is None else coarse_tile(tile, grid.factors))
    boxes = [
        Box.of(np.subtract(c.start, halo[0]), np.add(c.stop, halo[1])).align(_STEPS).clip(whole)
        for c in cores
    ]
    negatives = np.zeros((len(SIZES), len(bank.widths), grid.shape[0], 2))

    def take(result: tuple[np.ndarray, int, np.ndarray]) -> np.ndarray:
        rows, first, sums = result
        negatives[:, :, first : first + sums.shape[2]] += sums
        return rows

    rows = np.concatenate(voxels.map("search", partial(_search, bank, step), boxes, cores, take=take))
    areas = FWHM**2 * np.sqrt(np.linalg.det(grid.beam)) * (SIZES / STRIDES) ** 2
    excess = noise_excess(negatives, bank.widths, bank.strides, areas)
    rows[:, SNR] /= excess[*rows[:, [SIZE, WIDTH, Z]].T.astype(int)]
    peaks = bank.table(rows, _searched_share(negatives, grid) * math.prod(noise.shape))
    peaks.meta["noise_excess"] = excess
    return peaks


def _halo(bank: Bank) -> tuple[Triple, Triple]:
    """Before and after a core. A peak is compared with its neighbours, a stride away."""
    sky, stride = bank.filters.reach + int(STRIDES[-1]), int(bank.strides[-1])
    return (stride, sky, sky), (int(bank.widths[-1]) + stride - 1, sky, sky)


def _tile(bank: Bank, voxels: Voxels) -> tuple[Triple, int]:
    """A tile of cells, and the planes that a task searches at a time."""
    shape, (before, after) = bank.grid.shape, _halo(bank)
    reach = [(a + b) // 2 for a, b in zip(before, after, strict=True)]
    if shape[0] < _LONG_BAND or voxels.reader.halo[0]:  # each step would read that halo again
        return plan_tile(shape, reach, _BYTES_PER_CELL, _STEPS), shape[0]
    planes, *sky = plan_tile(shape, reach, _BYTES_PER_CELL / 2, _STEPS)
    if not voxels.is_foreign:  # a task's memory does not grow along z, so a longer tile only saves halos
        along = -(-2 * total_threads() // math.prod(-(-np.array(shape[1:]) // sky)))
        planes = max(planes, even(shape[0], min(4 * planes, -(-shape[0] // along))))
    return (planes, *sky), max(after[0], _LEAST_STEP)


def _search(bank: Bank, step: int, read: ReadBox, box: Box, core: Box) -> tuple[np.ndarray, int, np.ndarray]:
    """Rows of peaks, the first plane, and `scan`'s sums of the negative values.

    A window slides along z, so that each plane is filtered once. Its layers are rings: plane z lies at
    z modulo their length, in the place of one that is no longer needed.
    """
    (before, *_), (after, *_) = _halo(bank)
    room, stop, results = min(step + before + after, box.shape[0]), box.start[0], []
    layers = [np.empty((room, *-(-np.array(box.shape[1:]) // each)), "float32") for each in (1, *STRIDES)]
    for part in core.pieces((step, *core.shape[1:])):
        start, stop = stop, min(part.stop[0] + after, box.stop[0])
        unseen = Box((start - box.start[0], 0, 0), (stop - box.start[0], 1, 1))
        for piece in unseen.parts((room, 1, 1)) if start < stop else ():
            new, first = [layer[piece.in_cell[0]] for layer in layers], start + piece.box_start[0]
            new[0][...] = read(box.planes(first, first + piece.shape[0]))
            bank.filters.apply(*new)
        window = box.planes(max(part.start[0] - before, box.start[0]), stop)
        planes = (np.arange(window.start[0], stop) - box.start[0]) % room
        results.append([_scan(bank, layers, planes, window, part, n) for n in range(len(SIZES))])
    found = np.concatenate([rows for sizes in results for rows, _ in sizes], dtype="float32")
    return found, core.start[0], np.concatenate([[sums for _, sums in sizes] for sizes in results], axis=2)


def _scan(
    bank: Bank, layers: list[np.ndarray], planes: np.ndarray, box: Box, core: Box, size: int
) -> tuple[np.ndarray, ...]:
    """The peaks and the sums of negative values for one size, from the cells and their filtered copies."""
    scale = np.array([1, STRIDES[size], STRIDES[size]])
    inner, origin = -((np.array(box.start) - core) // scale), box.start // scale
    gains = (bank.gains[:, box.slices[0]] / bank.filters.sigma[size]).astype("float32")
    rows, sums = scan(
        layers[1 + size], planes, inner, origin, bank.widths, bank.strides, gains, bank.threshold
    )
    places = rows[:, :WIDTH].astype(int) * scale
    plain = bank.plain_snr(layers[0], box, places, rows[:, WIDTH].astype(int), size, planes[0])
    rows = np.column_stack([places + box.start, rows[:, WIDTH:], np.full(len(rows), size)])
    return rows[plain / rows[:, SNR] > PLAIN_SHARE], sums


def _searched_share(negatives: np.ndarray, grid: Grid) -> float:
    """The share of the cube that is not blank: half of the sampled cells there are negative."""
    return min(2 * negatives[0, 0, :, 1].sum() / (grid.shape[0] * -(-grid.shape[1] // 4) * grid.shape[2]), 1)

"""Search a cube, and its negative, with the template bank."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.kernels.filters import FWHM, correlate
from cubeflow.kernels.noise import DEPTH_SCATTER, SIGMA_PER_DEPTH
from cubeflow.kernels.peaks import DEPTH_UNITS, nearby_dips, scan, strongest, template_sums
from cubeflow.kernels.smoothing import steady
from cubeflow.kernels.templates import SIZES, STRIDES, SkyFilters
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import Noise
from cubeflow.ops.grid import Grid, search_factors
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Reader
from cubeflow.tiles.plan import check_tile, plan_tile

MAX_WIDTH_KMS = 650
_PLAIN_SHARE = 0.5  # of a peak's strength that plain smoothing must confirm; the filter's ringing fails
_DIP_BEAMS = 12
_BYTES_PER_CELL = 9  # the cells, one filtered copy, and a quarter-size one


def find_peaks(
    cube: Any, noise: Noise, *, threshold: float = 4.3, min_width: float | None = None, tile: Any = None
) -> Table:
    """Find the positive and negative peaks of a bank of noise-weighted templates.

    Templates are 1 to 5.7 beams across and up to 650 km/s wide. This reads the cube once.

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
        (FWHM in pixels) and `width` (channels), and `nearby_dip`, the depth of the second deepest
        negative peak around it. `meta` describes the search, for the later stages.
    """
    geometry = Geometry.of(cube)
    grid = Grid.of(noise, search_factors(geometry, noise, min_width))
    bank = _Bank.of(grid, geometry.typical_channel_kms, threshold)
    whole, steps = Box.whole(grid.shape), (1, int(STRIDES[-1]), int(STRIDES[-1]))
    if tile is None:
        tile = plan_tile(
            grid.shape, [(a + b) // 2 for a, b in zip(*bank.halo, strict=True)], _BYTES_PER_CELL, steps
        )
    else:
        tile = Box.whole(check_tile(tile)).coarsen(grid.factors).shape
    cores = whole.split(tile)
    boxes = [
        Box.of(np.subtract(c.start, bank.halo[0]), np.add(c.stop, bank.halo[1])).align(steps).clip(whole)
        for c in cores
    ]
    results = grid.voxels(cube, noise).map("search", bank.search, boxes, cores)
    depths = np.zeros((len(SIZES), len(bank.widths), grid.shape[0], 2))
    for core, (_, sums) in zip(cores, results, strict=True):
        depths[:, :, core.slices[0]] += sums
    excess = _noise_excess(depths, bank, grid)
    peaks = _table(np.concatenate([rows for rows, _ in results]), excess, bank, grid, noise)
    peaks.meta.update(
        threshold=threshold,
        factors=grid.factors,
        sizes=SIZES * noise.beam_pixels,
        widths=bank.widths * grid.factors[0],
        channel_kms=geometry.typical_channel_kms,
        noise_excess=excess,
        searched_voxels=_searched_share(depths, grid) * math.prod(noise.shape),
    )
    return peaks


@dataclass(frozen=True)
class _Bank:
    filters: SkyFilters
    widths: np.ndarray  # in cells: 1, 2, 3, 4, 6, 8, 12, ...
    strides: np.ndarray
    gains: np.ndarray  # (width, z)
    threshold: float

    @classmethod
    def of(cls, grid: Grid, channel_kms: float, threshold: float) -> "_Bank":
        most = min(max(MAX_WIDTH_KMS / channel_kms / grid.factors[0], 3), grid.shape[0])
        widths = np.array([w for w in (1, *(n << k for k in range(20) for n in (2, 3))) if w <= most])
        strides = 2 ** np.log2(np.maximum(widths // 4, 1)).astype(int)
        gains = np.array([grid.gains(width) for width in widths])
        return cls(SkyFilters.design(grid.covariance, grid.beam), widths, strides, gains, threshold)

    @property
    def halo(self) -> tuple[Triple, Triple]:
        """Before and after a core. A peak is compared with its neighbours, a stride away."""
        sky, stride = self.filters.reach + int(STRIDES[-1]), int(self.strides[-1])
        return (stride, sky, sky), (int(self.widths[-1]) + stride - 1, sky, sky)

    def search(self, read: Reader, box: Box, core: Box) -> tuple[np.ndarray, np.ndarray]:
        """Rows of (z, y, x, width index, snr, size index) in cells, and `scan`'s depths for each size."""
        cells, filters, found, depths = read(box), self.filters, [], []
        gains = self.gains[:, box.slices[0]]
        filtered = correlate(cells, filters.rows, filters.columns)
        for size, stride in enumerate(STRIDES):
            if size:
                taps, step = filters.cascade[size - 1], stride // STRIDES[size - 1]
                filtered = correlate(filtered, taps, taps, step, out=filtered if step == 1 else None)
            scale = np.array([1, stride, stride])
            inner, scaled = (
                -((np.array(box.start) - core) // scale),
                (gains / filters.sigma[size]).astype("float32"),
            )
            rows, sums = scan(
                filtered, inner, box.start // scale, self.widths, self.strides, scaled, self.threshold
            )
            places, width = rows[:, :3].astype(int) * scale, rows[:, 3].astype(int)
            plain = template_sums(cells, places, self.widths[width], filters.plain[size])
            plain *= gains[width, places[:, 0]] / filters.plain_sigma[size]
            rows = np.column_stack([places + box.start, rows[:, 3:], np.full(len(rows), size)])
            found.append(rows[plain / rows[:, 4] > _PLAIN_SHARE])
            depths.append(sums)
        return np.concatenate(found), np.array(depths)


def _noise_excess(depths: np.ndarray, bank: _Bank, grid: Grid) -> np.ndarray:
    """By how much each (size, width, z) scatters more than the model says, as RFI and ripples make it."""
    excess = np.ones(depths.shape[:3], "float32")
    beam_area = FWHM**2 * np.sqrt(np.linalg.det(grid.beam))
    for size, width in np.ndindex(depths.shape[:2]):
        z = np.flatnonzero(depths[size, width, :, 0] > 0)
        if not len(z):
            continue
        depth, count = depths[size, width, z].T
        per_sample = max(beam_area * (SIZES[size] / STRIDES[size]) ** 2 / 4, 1)  # a quarter of the rows count
        errors = DEPTH_SCATTER * np.sqrt(per_sample / count)
        window = 21 * int(np.ceil(bank.widths[width] / bank.strides[width]))
        level, _ = steady(np.log(depth / count * SIGMA_PER_DEPTH / DEPTH_UNITS), errors, window)
        independent = max(min(len(z), window) * bank.strides[width] / bank.widths[width], 1)
        level -= 1.25 * np.median(errors) / np.sqrt(independent)  # what chance alone gives the median
        excess[size, width] = np.interp(np.arange(grid.shape[0]), z, np.exp(np.maximum(level, 0)))
    return excess


def _searched_share(depths: np.ndarray, grid: Grid) -> float:
    """The share of the cube that is not blank: half of the sampled cells there are negative."""
    return min(2 * depths[0, 0, :, 1].sum() / (grid.shape[0] * -(-grid.shape[1] // 4) * grid.shape[2]), 1)


def _table(rows: np.ndarray, excess: np.ndarray, bank: _Bank, grid: Grid, noise: Noise) -> Table:
    z, y, x, width, size = rows[:, [0, 1, 2, 3, 5]].T.astype(int)
    snr = rows[:, 4] / excess[size, width, z]
    order = np.lexsort((size, width, x, y, z, -abs(snr)))
    order = order[abs(snr[order]) > bank.threshold]
    fz, fy, fx = grid.factors
    channels, fwhm = bank.widths[width] * fz, SIZES[size] * noise.beam_pixels
    centre = [z * fz + (channels - 1) / 2, y * fy + (fy - 1) / 2, x * fx + (fx - 1) / 2]
    centre = [np.minimum(values, size - 1) for values, size in zip(centre, noise.shape, strict=True)]
    shapes, snr, dips = np.column_stack([*centre, channels, fwhm / FWHM])[order], snr[order], np.zeros(0)
    if len(order):
        keep = strongest(shapes, snr, bank.threshold)
        order, shapes, snr = order[keep], shapes[keep], snr[keep]
        dips = nearby_dips(shapes, snr, _DIP_BEAMS * noise.beam_pixels)
    columns = (*shapes[:, 2::-1].T, snr, fwhm[order], channels[order], dips)
    return Table(columns, names=("x", "y", "z", "snr", "size", "width", "nearby_dip"))

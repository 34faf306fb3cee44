"""The template bank of one cube, and the table that its peaks make."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.scan import strongest, template_sums
from cubeflow.detection.sky_filters import SIZES, SkyFilters
from cubeflow.radio.matched.grid import Grid, search_factors
from cubeflow.radio.matched.widths import widest_line_kms
from cubeflow.radio.noise.model import Noise

PLAIN_SHARE = 0.5  # of a peak's strength that plain smoothing must confirm; the filter's ringing fails
# The columns of a row of peaks: the template's first cell, its width's index, its S/N, its size's index.
Z, Y, X, WIDTH, SNR, SIZE = range(6)
PEAK = ("z", "y", "x", "snr", "size", "width")  # the columns of their table


@dataclass(frozen=True)
class Bank:
    """Sky filters and boxcars on a grid of cells."""

    grid: Grid
    filters: SkyFilters
    widths: np.ndarray  # in cells: 1, 2, 3, 4, 6, 8, 12, ...
    strides: np.ndarray
    gains: np.ndarray  # (width, z)
    threshold: float
    shape: Triple  # of the cube
    beam_pixels: float
    channel_kms: float

    @classmethod
    def of(cls, geometry: Geometry, noise: Noise, threshold: float, min_width: float | None) -> Self:
        grid, kms = Grid.of(noise, search_factors(geometry, noise, min_width)), geometry.typical_channel_kms
        most = min(max(widest_line_kms(geometry) / kms / grid.factors[0], 3), grid.shape[0])
        widths = np.array([w for w in (1, *(n << k for k in range(20) for n in (2, 3))) if w <= most])
        strides = 2 ** np.log2(np.maximum(widths // 4, 1)).astype(int)
        gains, filters = (
            np.array([grid.gains(w) for w in widths]),
            SkyFilters.design(grid.covariance, grid.beam),
        )
        return cls(grid, filters, widths, strides, gains, threshold, noise.shape, noise.beam_pixels, kms)

    def plain_snr(
        self, cells: np.ndarray, box: Box, places: np.ndarray, width: np.ndarray, size: int, first: int = 0
    ) -> np.ndarray:
        """The signal-to-noise ratio of templates at places in a block, with no regard to the noise power.

        The block may be a ring, which holds the start of `box` in its plane `first`.
        """
        sums = template_sums(
            cells, places + np.array([first, 0, 0]), self.widths[width], self.filters.plain[size]
        )
        return sums * self.gains[width, box.start[0] + places[:, 0]] / self.filters.plain_sigma[size]

    def table(self, rows: np.ndarray, searched_voxels: float) -> tuple[Table, np.ndarray]:
        """One peak for each feature, and the row that each came from."""
        order = np.lexsort((*rows.T[[SIZE, WIDTH, X, Y, Z]], -abs(rows[:, SNR])))
        order = order[abs(rows[order, SNR]) > self.threshold]
        rows, factors, sizes = rows[order], self.grid.factors, SIZES * self.beam_pixels
        snr, size = rows[:, SNR].astype(float), sizes[rows[:, SIZE].astype(int)]
        width = self.widths[rows[:, WIDTH].astype(int)] * factors[0]
        extents = np.column_stack(np.broadcast_arrays(width, *factors[1:]))
        centres = np.minimum(rows[:, :WIDTH] * factors + (extents - 1) / 2, np.subtract(self.shape, 1))
        if len(order):
            shapes = np.column_stack([centres, width, size / FWHM])
            kept = strongest(shapes, snr, self.threshold)
            order, snr, size, width, centres = (each[kept] for each in (order, snr, size, width, centres))
        meta = {
            "threshold": self.threshold,
            "factors": self.grid.factors,
            "sizes": sizes,
            "widths": self.widths * factors[0],
            "channel_kms": self.channel_kms,
            "searched_voxels": searched_voxels,
        }
        columns = (*centres.T[::-1], snr, size, width)
        return Table(columns, names=("x", "y", "z", "snr", "size", "width"), meta=meta), order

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
        self, cells: np.ndarray, box: Box, places: np.ndarray, width: np.ndarray, size: int, first: int
    ) -> np.ndarray:
        """The signal-to-noise ratio of templates at places in a block, with no regard to the noise power.

        The block is a ring, which holds the start of `box` in its plane `first`.
        """
        sums = template_sums(
            cells, places + np.array([first, 0, 0]), self.widths[width], self.filters.plain[size]
        )
        return sums * self.gains[width, box.start[0] + places[:, 0]] / self.filters.plain_sigma[size]

    def table(self, rows: np.ndarray, searched_voxels: float) -> Table:
        """One peak for each feature."""
        order = np.lexsort((*(rows[:, n] for n in (SIZE, WIDTH, X, Y, Z)), -abs(rows[:, SNR])))
        order = order[abs(rows[order, SNR]) > self.threshold]
        if len(order):
            order = order[strongest(self._shapes(rows, order), rows[order, SNR], self.threshold)]
        z, y, x, width, _ = self._shapes(rows, order).T.astype(float)
        sizes, factors = SIZES * self.beam_pixels, self.grid.factors
        snr, size = rows[order, SNR].astype(float), sizes[rows[order, SIZE].astype(int)]
        meta = {
            "threshold": self.threshold,
            "factors": self.grid.factors,
            "sizes": sizes,
            "widths": self.widths * factors[0],
            "channel_kms": self.channel_kms,
            "searched_voxels": searched_voxels,
        }
        columns = (x, y, z, snr, size, width.astype(int))
        return Table(columns, names=("x", "y", "z", "snr", "size", "width"), meta=meta)

    def _shapes(self, rows: np.ndarray, order: np.ndarray) -> np.ndarray:
        """The (z, y, x, width, σ) in voxels of some rows' templates. A large cube has millions of them."""
        shapes, factors = np.empty((len(order), 5), "float32"), self.grid.factors
        shapes[:, 3] = (self.widths * factors[0])[rows[order, WIDTH].astype("int8")]
        shapes[:, 4] = (SIZES * self.beam_pixels / FWHM)[rows[order, SIZE].astype("int8")]
        for axis, extent in enumerate(np.broadcast_arrays(shapes[:, 3], *factors[1:])):
            shapes[:, axis] = np.minimum(
                rows[order, axis] * factors[axis] + (extent - 1) / 2, self.shape[axis] - 1
            )
        return shapes

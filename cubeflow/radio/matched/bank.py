"""The template bank of one cube, and the table that its peaks make."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.scan import nearby_dips, strongest, template_sums
from cubeflow.detection.sky_filters import SIZES, SkyFilters
from cubeflow.radio.matched.grid import Grid, search_factors
from cubeflow.radio.noise.model import Noise

MAX_WIDTH_KMS = 650
PLAIN_SHARE = 0.5  # of a peak's strength that plain smoothing must confirm; the filter's ringing fails
_DIP_BEAMS = 12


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
        most = min(max(MAX_WIDTH_KMS / kms / grid.factors[0], 3), grid.shape[0])
        widths = np.array([w for w in (1, *(n << k for k in range(20) for n in (2, 3))) if w <= most])
        strides = 2 ** np.log2(np.maximum(widths // 4, 1)).astype(int)
        gains, filters = (
            np.array([grid.gains(w) for w in widths]),
            SkyFilters.design(grid.covariance, grid.beam),
        )
        return cls(grid, filters, widths, strides, gains, threshold, noise.shape, noise.beam_pixels, kms)

    def plain_snr(
        self, cells: np.ndarray, box: Box, places: np.ndarray, width: np.ndarray, size: int
    ) -> np.ndarray:
        """The signal-to-noise ratio of templates at places in a block, with no regard to the noise power."""
        sums = template_sums(cells, places, self.widths[width], self.filters.plain[size])
        return sums * self.gains[width, box.start[0] + places[:, 0]] / self.filters.plain_sigma[size]

    def table(self, rows: np.ndarray, searched_voxels: float) -> tuple[Table, np.ndarray]:
        """One peak for each feature, from rows of (first z, y, x, width index, snr, size index) in cells.

        Also gives the row that each came from.
        """
        order = np.lexsort((*rows.T[[5, 3, 2, 1, 0]], -abs(rows[:, 4])))
        order = order[abs(rows[order, 4]) > self.threshold]
        snr, factors, sizes = rows[order, 4].astype(float), self.grid.factors, SIZES * self.beam_pixels
        size, shapes, dips = rows[order, 5].astype("int8"), np.empty((len(order), 5)), np.zeros(0)
        shapes[:, 3], shapes[:, 4] = self.widths[rows[order, 3].astype(int)] * factors[0], sizes[size] / FWHM
        for axis, extent in enumerate(np.broadcast_arrays(shapes[:, 3], *factors[1:])):
            shapes[:, axis] = np.minimum(
                rows[order, axis] * factors[axis] + (extent - 1) / 2, self.shape[axis] - 1
            )
        if len(order):
            kept = strongest(shapes, snr, self.threshold)
            order, snr, size, shapes = order[kept], snr[kept], size[kept], shapes[kept]
            dips = nearby_dips(shapes, snr, _DIP_BEAMS * self.beam_pixels)
        meta = {
            "threshold": self.threshold,
            "factors": self.grid.factors,
            "sizes": sizes,
            "widths": self.widths * factors[0],
            "channel_kms": self.channel_kms,
            "searched_voxels": searched_voxels,
        }
        columns = (*shapes[:, 2::-1].T, snr, sizes[size], shapes[:, 3].astype(int), dips)
        return Table(columns, names=("x", "y", "z", "snr", "size", "width", "nearby_dip"), meta=meta), order

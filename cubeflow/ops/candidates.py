"""Weigh candidates found in other data, such as denoised data, against the cube itself."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.kernels.filters import FWHM, gaussian_taps
from cubeflow.kernels.peaks import nearby_dips, strongest
from cubeflow.kernels.templates import SIZES, single_filter, smoothed_sigma
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import Noise
from cubeflow.ops.grid import Grid, search_factors
from cubeflow.ops.peaks import _DIP_BEAMS, _PLAIN_SHARE, MAX_WIDTH_KMS
from cubeflow.ops.windows import map_windows
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.plan import check_tile

_SIZES = SIZES[:5]
_SHIFTS = np.array([(y, x) for y in (0, -1, 1) for x in (0, -1, 1)])  # in cells


def rate_candidates(
    cube: Any,
    candidates: Table,
    noise: Noise,
    *,
    threshold: float = 4.3,
    min_width: float | None = None,
    tile: Any = None,
) -> Table:
    """Fit templates at each candidate, for its signal-to-noise ratio and extent. This reads around them.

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
    if missing := {"x", "y", "z"} - set(candidates.colnames):
        raise CubeflowError(f"candidates lacks the columns {sorted(missing)}")
    geometry = Geometry.of(cube)
    places = np.rint(np.column_stack([np.asarray(candidates[axis], float) for axis in "zyx"]))
    if len(outside := places[~((places >= 0) & (places < geometry.shape)).all(1)]):
        raise CubeflowError(f"the candidate at x, y, z = {outside[0, ::-1].tolist()} lies outside the cube")
    grid = Grid.of(noise, search_factors(geometry, noise, min_width))
    bank, factors = _Templates.of(grid, geometry.typical_channel_kms), np.array(grid.factors)
    sign = np.sign(np.asarray(candidates["sign"])) if "sign" in candidates.colnames else np.ones(len(places))
    tile = None if tile is None else Box.whole(check_tile(tile)).coarsen(grid.factors).shape
    both = map_windows(
        grid.voxels(cube, noise), "rate", bank.fit, places.astype(int) // factors, bank.reach, 0, tile
    )
    fits = both.reshape(-1, 2, 6)[np.arange(len(places)), (sign < 0).astype(int)]
    rows = np.lexsort((*fits.T[2::-1], -fits[:, 5]))
    rows = rows[fits[rows, 5] > threshold]
    centre = np.clip((fits[:, :3] + 0.5) * factors - 0.5, 0, np.subtract(noise.shape, 1))
    size, width = fits[:, 4] * noise.beam_pixels, fits[:, 3].astype(int) * factors[0]
    shapes, snr, dips = np.column_stack([centre, width, size / FWHM]), sign * fits[:, 5], np.zeros(0)
    if len(rows):
        rows = rows[strongest(shapes[rows], snr[rows], threshold)]
        dips = nearby_dips(shapes[rows], snr[rows], _DIP_BEAMS * noise.beam_pixels)
    return Table(
        (*centre[rows, ::-1].T, snr[rows], size[rows], width[rows], dips, rows),
        names=("x", "y", "z", "snr", "size", "width", "nearby_dip", "candidate"),
        meta={
            "threshold": threshold,
            "factors": grid.factors,
            "sizes": _SIZES * noise.beam_pixels,
            "widths": bank.widths * factors[0],
            "channel_kms": geometry.typical_channel_kms,
            "searched_voxels": math.prod(noise.shape) * np.isfinite(noise.channel).mean(),
        },
    )


@dataclass(frozen=True)
class _Templates:
    sky: np.ndarray  # (pixel, kind × size × shift), of unit noise; the kinds are noise-weighted and plain
    widths: np.ndarray  # in cells
    gains: np.ndarray  # (width, z)
    starts: np.ndarray  # of each boxcar, from the candidate
    of_width: np.ndarray  # each boxcar's index in `widths`
    reach: Triple

    @classmethod
    def of(cls, grid: Grid, channel_kms: float) -> "_Templates":
        most = min(max(MAX_WIDTH_KMS / channel_kms / grid.factors[0], 3), grid.shape[0])
        widths = np.array([w for w in (1, *(n << k for k in range(20) for n in (2, 3))) if w <= most])
        weighted = [single_filter(grid.covariance, grid.beam, size) for size in _SIZES]
        plain = [gaussian_taps(np.linalg.det(grid.beam) ** 0.25 * size) for size in _SIZES]
        kernels = [rows.T @ columns / sigma for rows, columns, sigma in weighted]
        kernels += [np.outer(taps, taps) / smoothed_sigma(grid.covariance, taps) for taps in plain]
        radius = max(map(len, kernels)) // 2 + 1
        kernels = [np.pad(kernel, radius - len(kernel) // 2) for kernel in kernels]
        sky = np.array([np.roll(kernel, shift, (0, 1)).ravel() for kernel in kernels for shift in _SHIFTS])
        # Every boxcar that holds the candidate's plane, or ends beside it.
        of_width, starts = np.transpose([(at, z) for at, w in enumerate(widths) for z in range(-w, 2)])
        gains = np.array([grid.gains(width) for width in widths])
        return cls(
            sky.T.astype("float32"), widths, gains, starts, of_width, (int(widths[-1]), radius, radius)
        )

    def fit(self, window: np.ndarray, centre: np.ndarray) -> list[tuple[Any, ...]]:
        """The best (z, y, x, width, size, snr) in the cube and in its negative."""
        sums = np.zeros((len(window) + 1, self.sky.shape[1]), "float32")
        np.cumsum(window.reshape(len(window), -1) @ self.sky, 0, out=sums[1:])
        first, width, nz = centre[0] + self.starts, self.widths[self.of_width], self.gains.shape[1]
        gains = self.gains[self.of_width, first % nz] * ((first >= 0) & (first + width <= nz))
        at = self.starts + self.reach[0]
        snr = ((sums[at + width] - sums[at]) * gains[:, None]).reshape(len(at), 2, len(_SIZES), len(_SHIFTS))
        best = []
        for signed in (snr, -snr):
            confirmed = np.minimum(signed[:, 0], signed[:, 1] / _PLAIN_SHARE)
            box, size, shift = np.unravel_index(confirmed.argmax(), confirmed.shape)
            place = first[box] + (width[box] - 1) / 2, *(centre[1:] + _SHIFTS[shift])
            best.append((*place, width[box], _SIZES[size], confirmed[box, size, shift]))
        return best

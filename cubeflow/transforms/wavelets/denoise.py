"""2D-1D wavelet denoising."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.checks import check_count
from cubeflow.core.cube import as_cube, like
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.tiling import plan_tile
from cubeflow.transforms.wavelets.blocks import denoise_block
from cubeflow.transforms.wavelets.coefficient_noise import NO_SAMPLE, coefficient_sigma
from cubeflow.transforms.wavelets.lifting import plane_gains, plane_levels, round_trip_reach
from cubeflow.transforms.wavelets.starlet import sky_reach, white_noise_levels
from cubeflow.transforms.wavelets.transform import check_bands

_MOST_ITERATIONS = 10  # each widens the halo on the sky
_BYTES_PER_VOXEL = 5  # the block, which becomes the result, and its flags


def denoise(
    cube: Any,
    k: float | Sequence[float] = 5,
    *,
    noise: xr.DataArray | None = None,
    scales: int = 4,
    levels: int = 4,
    threshold: str = "soft",
    positive: bool = True,
    correlated: bool = True,
    iterations: int = 1,
    tile: Any = None,
) -> xr.DataArray:
    """Remove the noise by thresholding the cube's 2D-1D wavelet coefficients, lazily.

    The band that is smooth both on the sky and along the spectrum is kept whole. Blanks stay blank and
    do not spread, and exact zeros, which are flagged data, stay zero.

    `find` and `measure` need the noise. Given the lazy result, they work on the cube that it came from.
    Once it is computed they refuse it, and its attribute `denoised` is one way in which they can tell.

    Parameters
    ----------
    cube : cube
    k : float, or one for each scale
        The threshold in units of each coefficient's σ. The last also serves the smooth sky.
    noise : xarray.DataArray, optional
        From `measure_wavelet_noise`. By default it is measured each time the result is computed.
    scales, levels : int
        As for `wavelet_transform`.
    threshold : {"soft", "hard"}
        Whether the coefficients that pass are lowered by the threshold, or kept as they are.
    positive : bool
        Set negative voxels of the result to zero.
    correlated : bool
        Use the noise measured on every sky scale. Otherwise the finest scale's is extended to the
        others as if pixels were independent, which is too low for any cube with a beam.
    iterations : int
        Above 1, threshold again with lower thresholds where the last solution has signal (reweighted ℓ1).
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), 0)
    >>> bool(cubeflow.denoise(cube, k=5).std() < cube.std() / 20)
    True
    """
    original, cube = cube, as_cube(cube)
    check_bands(scales, levels)
    check_count(iterations, "iterations", 1, _MOST_ITERATIONS)
    if threshold not in ("soft", "hard"):
        raise CubeflowError(f"threshold must be 'soft' or 'hard', not {threshold!r}")
    factors = _per_scale(k, scales) / plane_gains(len(cube), levels)[:, None]
    factors[:: 2**levels, -1] = 0  # the band that is smooth along every axis is kept whole
    if noise is None:
        sigma = coefficient_sigma(cube, scales, levels, deferred=True)
    else:
        sigma = _given_sigma(noise, cube, scales, levels)
    halo, align = (round_trip_reach(levels), *[iterations * sky_reach(scales)] * 2), (2**levels, 1, 1)
    if tile is None:
        summed = np.add(halo, Voxels.of(cube.data).reader.halo).tolist()
        tile = plan_tile(cube.shape, summed, _BYTES_PER_VOXEL, align)
    result = map_overlap(
        denoise_tile,
        cube,
        halo=halo,
        align=align,
        with_origin=True,
        with_core=True,
        tile=tile,
        sigma=sigma,
        factors=factors,
        correlated=correlated,
        levels=levels,
        hard=threshold == "hard",
        positive=positive,
        iterations=iterations,
    )
    return like(original, result).assign_attrs(denoised=1)


def _per_scale(k: Any, scales: int) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(k, "float32"), scales)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not (np.isfinite(values) & (values >= 0)).all():
        raise CubeflowError(f"k must be a number of at least 0, or {scales} of them (one a scale), not {k!r}")
    return np.append(values, values[-1])


def _given_sigma(noise: Any, cube: xr.DataArray, scales: int, levels: int) -> np.ndarray:
    """A user's noise as a (z, scale) array."""
    if not (
        isinstance(noise, xr.DataArray) and set(noise.dims) == {"scale", "z"} and "level" in noise.coords
    ):
        raise CubeflowError(f"noise must come from measure_wavelet_noise, not be this {type(noise).__name__}")
    found = (noise.sizes["z"], noise.sizes["scale"] - 1, int(noise.level.max()) - 1)
    if found[:2] != (len(cube), scales) or not np.array_equal(noise.level, plane_levels(len(cube), levels)):
        raise CubeflowError(
            f"noise was measured for (channels, scales, levels) = {found}, not {(len(cube), scales, levels)}"
        )
    table = noise.transpose("z", "scale").values.astype("float32")
    if (bad := table[~(np.isfinite(table) & (table >= 0))]).size:
        raise CubeflowError(f"noise must be finite and at least 0, not {bad[0]}")
    return table


def denoise_tile(
    block: np.ndarray,
    sigma: np.ndarray,
    factors: np.ndarray,
    correlated: bool,
    origin: tuple[int, ...],
    **options: Any,
) -> np.ndarray:
    """The kernel of `denoise`."""
    planes = slice(origin[0], origin[0] + len(block))
    sigma = sigma[planes]
    if np.isnan(sigma).any() and (np.isfinite(block) & (block != 0)).any():
        raise CubeflowError(NO_SAMPLE)
    if not correlated:
        white = white_noise_levels(sigma.shape[1] - 1)
        sigma = sigma[:, :1] * white / white[0]
    return denoise_block(block, (sigma * factors[planes]).astype("float32"), **options)

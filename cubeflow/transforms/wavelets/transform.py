"""The 2D-1D wavelet transform and its inverse."""

from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.checks import check_count
from cubeflow.core.cube import DIMS, as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.overlap import map_overlap
from cubeflow.transforms.wavelets.blocks import restore_block, transform_block
from cubeflow.transforms.wavelets.lifting import plane_gains, plane_levels, spectral_reach
from cubeflow.transforms.wavelets.starlet import sky_reach

_MOST_BANDS = 8  # the halo doubles with each, and is then 510 pixels and 1785 channels


def wavelet_transform(cube: Any, *, scales: int = 4, levels: int = 4, tile: Any = None) -> xr.DataArray:
    """The starlet transform on the sky and the decimated CDF 9/7 transform along the spectrum, lazily.

    Parameters
    ----------
    cube : cube
        Blanks count as zero, and so does the sky beyond the edges. Spectra are mirrored at their ends.
    scales : int
        Starlet scales, from 1 to 8.
    levels : int
        Spectral levels, from 0 to 8.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Dimensions (scale, z, y, x). Each coefficient lies in the channel on which it is centred. The
        coordinates `scale` and `level` (along z) count from 1, the finest, and their last value is the
        smooth remainder. The coordinate `blank` marks the cube's blanks.

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((64, 32, 32))
    >>> coefficients = cubeflow.wavelet_transform(cube, scales=3, levels=2)
    >>> coefficients.shape, coefficients.level.values[:8].tolist()
    ((4, 64, 32, 32), [3, 1, 2, 1, 3, 1, 2, 1])
    """
    cube = as_cube(cube)
    check_bands(scales, levels)
    shared = {"scales": scales, "levels": levels, "gains": plane_gains(len(cube), levels), "tile": tile}
    halo = (spectral_reach(levels), sky_reach(scales), sky_reach(scales))
    parts = [
        map_overlap(
            transform_block, cube, halo=halo, align={"z": 2**levels}, with_origin=True, scale=scale, **shared
        )
        for scale in range(scales + 1)
    ]
    blank = map_overlap(_blanks, cube, dtype=bool, tile=parts[0].data.chunksize)
    result = xr.concat(parts, "scale", coords="minimal", compat="override", join="override")
    return result.assign_coords(**band_coords(len(cube), scales, levels), blank=blank.variable)


def inverse_wavelet_transform(coefficients: xr.DataArray, *, tile: Any = None) -> xr.DataArray:
    """The cube that has these wavelet coefficients, lazily, with its blanks.

    Parameters
    ----------
    coefficients : xarray.DataArray
        From `wavelet_transform`, edited at will. Scales that are left out count as zero, as does NaN.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
    """
    coords = getattr(coefficients, "coords", {})
    if not {"level", "blank"} <= set(coords) or set(coefficients.dims) - {"scale"} != set(DIMS):
        raise CubeflowError(
            "coefficients must come from wavelet_transform, with its coordinates level and blank, "
            f"but this {type(coefficients).__name__} has {list(coords)}"
        )
    level = coefficients.level.values
    levels = int(level.max()) - 1
    if not np.array_equal(level, plane_levels(len(level), levels)):
        raise CubeflowError(f"coefficients must keep all their channels, but their levels begin {level[:8]}")
    bare = coefficients.drop_vars(["level", "blank"])
    scales = bare.transpose("scale", ...) if "scale" in bare.dims else [bare]
    parts = [each.drop_vars("scale", errors="ignore") for each in scales]
    parts = parts or [bare.sum("scale", keep_attrs=True)]  # zeros, if every scale was left out
    summed = as_cube(xr.apply_ufunc(_total, *parts, dask="parallelized", keep_attrs=True))
    return map_overlap(
        restore_block,
        summed,
        summed.copy(deep=False, data=coefficients.blank.transpose(*DIMS).data),
        halo={"z": spectral_reach(levels)},
        align={"z": 2**levels},
        with_origin=True,
        tile=tile,
        levels=levels,
        gains=plane_gains(len(level), levels),
    )


def check_bands(scales: Any, levels: Any) -> None:
    """Validate a user's numbers of scales and levels."""
    check_count(scales, "scales", 1, _MOST_BANDS)
    check_count(levels, "levels", 0, _MOST_BANDS)


def band_coords(channels: int, scales: int, levels: int) -> dict[str, Any]:
    """The coordinates that name each band."""
    return {"scale": np.arange(1, scales + 2), "level": ("z", plane_levels(channels, levels))}


def _total(*parts: np.ndarray) -> np.ndarray:
    total = sum(parts[1:], parts[0])
    return np.nansum(parts, axis=0) if np.isnan(total).any() else total


def _blanks(block: np.ndarray) -> np.ndarray:
    return ~np.isfinite(block)

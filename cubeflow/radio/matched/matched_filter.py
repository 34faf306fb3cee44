"""One template of the bank, as a cube."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import boxcar, correlate
from cubeflow.core.quantities import positive
from cubeflow.detection.sky_filters import single_filter
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.matched.line_filter import line_filter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.normalize import normalize


def matched_filter(
    cube: Any, noise: Noise | OpticalNoise, *, size: float = 1.0, width: float = 100.0, tile: Any = None
) -> xr.DataArray:
    """The signal-to-noise ratio of one template centred on each voxel, lazily.

    The template is weighted by the inverse of the noise power on the sky, and by the inverse variance
    of the channels. Blanks stay blank and do not spread.

    For an optical cube, the template is the seeing and the line spread function at each wavelength.
    The continuum and the sky are removed, and the result is scaled by its measured scatter, also on stars.

    Parameters
    ----------
    cube : cube
    noise : Noise or OpticalNoise
    size : float
        The FWHM of the source as observed, from 1 to 20 beams or seeing discs.
    width : float
        Of its line in km/s: flat-topped in a radio cube, and a Gaussian's intrinsic FWHM in an optical one.
    tile : (z, y, x), optional
    """
    width = positive(width, u.km / u.s, "width")
    if not 1 <= size <= 20:
        raise CubeflowError(f"size must be from 1 to 20 beams, not {size}")
    if isinstance(noise, OpticalNoise):
        return line_filter(cube, noise, size, width, tile)
    normalized, grid = normalize(cube, noise), Grid.of(noise, (1, 1, 1))
    channels = int(np.clip(round(width / Geometry.of(cube).typical_channel_kms), 1, grid.shape[0]))
    rows, columns, sigma = single_filter(grid.covariance, grid.beam, size)
    gains = (grid.gains(channels, centred=True) / sigma).astype("float32")
    halo = (channels // 2, rows.shape[1] // 2, rows.shape[1] // 2)
    terms = {"rows": rows, "columns": columns, "channels": channels, "weights": grid.weights, "gains": gains}
    return map_overlap(_matched_filter, normalized, halo=halo, with_origin=True, tile=tile, **terms)


def _matched_filter(
    block: np.ndarray,
    rows: Any,
    columns: Any,
    channels: int,
    weights: Any,
    gains: Any,
    origin: tuple[int, ...],
) -> np.ndarray:
    blank = np.isnan(block)
    block *= weights[origin[0] : origin[0] + len(block), None, None]
    block[blank] = 0
    result = boxcar(correlate(block, rows, columns, out=block), channels, gains[origin[0] :])
    result[blank] = np.nan
    return result

"""The public stages that take either kind of cube, and hand it to the radio or the optical code."""

from typing import TYPE_CHECKING, Any

import astropy.units as u
import xarray as xr

from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import positive
from cubeflow.detection.finder import Domain
from cubeflow.detection.plain_noise import check_plain_noise
from cubeflow.run.finders import FindOptions, domain_named
from cubeflow.run.settings import choose_finder, read_settings

if TYPE_CHECKING:
    from cubeflow.optical.noise.model import OpticalNoise
    from cubeflow.radio.noise.model import Noise


def measure_noise(cube: Any, *, weights: Any = None, gain: Any = None, continuum: bool = True) -> Any:
    """Measure the noise per channel and over the field, its correlations, and continuum residuals.

    This reads the cube. Blank and exactly zero voxels count as flagged. For an optical cube it also
    measures the sky residuals, the white-light image and, if the header lacks it, the seeing;
    the options are for radio cubes.

    Parameters
    ----------
    cube : cube
    weights : path, cube or (y, x) array, optional
        Proportional to the inverse variance.
    gain : path, cube or (y, x) array, optional
        The primary beam by which the cube has been divided, so that the noise goes as 1 / gain.
    continuum : bool
        Look for spectra that hold continuum or its residuals, and for steps and ripples that all share.

    Returns
    -------
    Noise or OpticalNoise

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((64, 64, 64), 0, rms=2e-3)
    >>> round(float(cubeflow.measure_noise(cube).channel.mean()), 4)
    0.002
    """
    cube, settings = as_cube(cube), read_settings({"weights": weights, "gain": gain})
    finder = choose_finder(settings, Geometry.of(cube).domain)
    return checked_noise(cube, finder.domain, settings | {"continuum": continuum})


def checked_noise(cube: xr.DataArray, domain: str, settings: FindOptions) -> Any:
    """The noise model of a cube that its domain has `prepared`, unless the cube was masked or clipped."""
    check_plain_noise(cube)
    return domain_named(domain).noise_of(cube, settings)


def normalize(cube: Any, noise: "Noise | OpticalNoise", *, tile: Any = None) -> xr.DataArray:
    """Subtract continuum residuals and divide by the noise, lazily. Flagged voxels become NaN.

    An optical cube loses its continuum and its sky residuals.

    Parameters
    ----------
    cube : cube
    noise : Noise or OpticalNoise
        From `measure_noise`.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in units of the noise.
    """
    return _domain_of(noise).normalize(cube, noise, tile=tile)


def matched_filter(
    cube: Any, noise: "Noise | OpticalNoise", *, size: float = 1.0, width: float = 100.0, tile: Any = None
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

    Returns
    -------
    xarray.DataArray
        Lazy: the signal-to-noise ratio of the template at each voxel.
    """
    width = positive(width, u.km / u.s, "width")
    if not 1 <= size <= 20:
        raise CubeflowError(f"size must be from 1 to 20 beams, not {size}")
    return _domain_of(noise).matched_filter(cube, noise, size, width, tile)


def _domain_of(noise: Any) -> Domain:
    if not hasattr(noise, "domain"):
        raise CubeflowError(f"noise must come from measure_noise, and is a {type(noise).__name__}")
    return domain_named(noise.domain)

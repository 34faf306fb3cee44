"""The dirty beam, as what it adds to the header's Gaussian beam."""

import os
from typing import Any

import numpy as np
from scipy import fft

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.correlation import centred_transform
from cubeflow.core.numerics.filters import gaussian_image
from cubeflow.io.cube import open_cube
from cubeflow.io.fits.reader import read_image
from cubeflow.radio.noise.model import Noise

_MISMATCH = 0.3  # a header's beam is a fit to the dirty one's main lobe, and far closer to it than this
_DAMPING = 0.1  # of the Gaussian beam's transform, below which deconvolving it would only raise noise


def read_psf(psf: Any, geometry: Geometry) -> np.ndarray:
    """The largest square about the peak of an image, or of a cube's middle plane, with that peak as 1."""
    is_path = isinstance(psf, str | os.PathLike)
    label = f"psf {psf}" if is_path else "psf"
    if (beam := geometry.beam_covariance) is None:
        raise CubeflowError(f"{label}: the cube has no beam to compare it with (--beam supplies it)")
    image = read_image(psf) if is_path else None
    plane = image[0] if image else np.asarray(psf) if np.ndim(psf) == 2 else None
    if plane is None:
        plane = (planes := open_cube(psf))[len(planes) // 2].values
    plane = np.nan_to_num(plane)
    peak = np.array(np.unravel_index(np.argmax(plane), plane.shape))
    radius = int(min(*peak, *(plane.shape - peak - 1)))
    if not plane.max() > 0 or radius**2 < beam.trace():
        raise CubeflowError(f"{label}: it has no peak with room for the beam around it")
    dirty = plane[*(slice(at - radius, at + radius + 1) for at in peak)] / plane.max()
    if abs(dirty - gaussian_image(beam, radius)).max() > _MISMATCH:
        raise CubeflowError(f"{label}: its main lobe is not the cube's beam: it needs the cube's pixel grid")
    return dirty


def beam_excess(psf: Any, geometry: Geometry, noise: Noise) -> np.ndarray:
    """The dirty beam less the Gaussian one, both of peak 1.

    Without a `psf` the noise's correlation stands for the dirty beam, as it does with natural weighting.
    """
    dirty = noise.sky_correlation if psf is None else read_psf(psf, geometry)
    beyond = max(len(dirty) - len(noise.sky_correlation), 0) // 2
    dirty = dirty[beyond : len(dirty) - beyond, beyond : len(dirty) - beyond]
    return dirty - gaussian_image(noise.beam_covariance, len(dirty) // 2)


def sidelobe_kernel(excess: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """What turns emission, as the Gaussian beam shows it, into the light that `excess` adds to it."""
    gaussian = centred_transform(gaussian_image(beam, len(excess) // 2), excess.shape)
    inverse = gaussian / (gaussian**2 + (_DAMPING * gaussian.max()) ** 2)
    return fft.fftshift(fft.ifft2(centred_transform(excess, excess.shape) * inverse).real)

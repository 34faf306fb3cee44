"""Images of beams and of noise filters, for a Gaussian beam of a given covariance in pixels²."""

import numpy as np
from scipy import signal

from cubeflow.core.numerics.filters import FWHM, gaussian_image, squared_distances


def noise_kernel(covariance: np.ndarray, quiet_core: float, core_size: float) -> np.ndarray:
    """What filters white noise so that its power follows the beam, less the array's core."""
    narrow = covariance / 2
    wide = narrow * core_size**2
    radius = round(3.5 * np.sqrt(wide.diagonal().max()))
    return _gaussian(narrow, radius) - quiet_core * _gaussian(wide, radius)


def with_uv_gaps(kernel: np.ndarray, covariance: np.ndarray, gaps: float, seed: int) -> np.ndarray:
    """A noise filter whose power varies at random over the uv plane, by the share `gaps`."""
    if not gaps:
        return kernel
    radius = round(3 * FWHM * np.sqrt(covariance.diagonal().max()))
    echoes = np.random.default_rng([seed, 6]).normal(size=(2 * radius + 1,) * 2)
    echoes = (echoes + echoes[::-1, ::-1]) * gaussian_image(np.eye(2) * (radius / 2) ** 2, radius)
    echoes *= gaps / 2 / np.linalg.norm(echoes)
    echoes[radius, radius] = 1
    return signal.fftconvolve(kernel, echoes)


def dirty_beam(kernel: np.ndarray) -> np.ndarray:
    """With natural weighting it is the correlation of the noise that this filter makes. Its peak is 1."""
    beam = signal.fftconvolve(kernel, kernel)
    return beam / beam.max()


def beam_response(
    covariance: np.ndarray, sidelobes: float = 0.0, excess: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Separable terms of the beam, less the blur of drawing onto pixels.

    `sidelobes` is the peak of rings around it, and `excess` a square image to add to a beam of peak 1.
    """
    radius = round((10 if sidelobes else 4) * np.sqrt(covariance.diagonal().max()))
    radius = radius if excess is None else max(radius, len(excess) // 2)
    kernel = _gaussian(covariance - np.eye(2) * min(1 / 6, 0.8 * np.linalg.eigvalsh(covariance)[0]), radius)
    beams = np.sqrt(squared_distances(covariance, *[np.arange(-radius, radius + 1)] * 2)) / FWHM
    rings = -np.sin(np.pi * np.clip(beams - 0.9, 0, 3)) * np.exp(1.4 - beams)
    kernel = kernel + sidelobes * kernel.max() * rings
    if excess is not None:
        kernel += np.pad(excess, radius - len(excess) // 2) / gaussian_image(covariance, radius).sum()
    return separable(kernel)


def separable(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The few terms for `correlate` that make up a kernel."""
    left, values, right = np.linalg.svd(kernel)
    rank = int((values > 5e-3 * values[0]).sum())
    return (left[:, :rank] * values[:rank]).T, right[:rank]


def _gaussian(covariance: np.ndarray, radius: int) -> np.ndarray:
    kernel = gaussian_image(covariance, radius)
    return kernel / kernel.sum()

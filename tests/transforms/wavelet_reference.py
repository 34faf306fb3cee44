"""The 2D-1D wavelet denoiser in plain SciPy and PyWavelets, on a whole array."""

import numpy as np
import pywt
from scipy import ndimage

CDF97 = pywt.Wavelet("bior4.4")


def starlet(cube, scales):
    parts = []
    for scale in range(scales):
        taps = np.zeros(4 * 2**scale + 1)
        taps[:: 2**scale] = np.array([1, 4, 6, 4, 1]) / 16
        smooth = ndimage.convolve1d(cube, taps, axis=1, mode="constant")
        smooth = ndimage.convolve1d(smooth, taps, axis=2, mode="constant")
        parts.append(cube - smooth)
        cube = smooth
    return [*parts, cube]


def spectral(cube, levels):
    """Coefficients in the channels on which they are centred. PyWavelets' details have the other sign."""
    if levels == 0 or len(cube) == 1:
        return cube
    smooth, detail = pywt.dwt(cube, CDF97, "reflect", axis=0)
    out = np.empty_like(cube)
    out[::2] = spectral(smooth[2 : 2 + (len(cube) + 1) // 2], levels - 1)
    out[1::2] = -detail[2 : 2 + len(cube) // 2]
    return out


def inverse_spectral(coefficients, levels):
    if levels == 0 or len(coefficients) == 1:
        return coefficients
    mixed = coefficients.copy()
    mixed[::2] = inverse_spectral(coefficients[::2], levels - 1)
    mixed = np.pad(mixed, [(4, 4 + len(mixed) % 2), (0, 0), (0, 0)], "reflect")
    return pywt.idwt(mixed[::2], -mixed[1::2], CDF97, "reflect", axis=0)[: len(coefficients)]


def transform(cube, scales=4, levels=4):
    return [spectral(part, levels) for part in starlet(cube, scales)]


def noise(coefficients):
    """σ as (scale, z)."""
    return np.array([1.4826 * np.median(abs(part), axis=(1, 2)) for part in coefficients])


def denoise(
    cube, k=5, sigma=None, scales=4, levels=4, threshold="soft", positive=True, iterations=1, data=None
):
    """With `data`, a mask of the good voxels, thresholds rise where those end."""
    coefficients = transform(cube, scales, levels)
    limits = (np.reshape(k, (-1, 1)) * (noise(coefficients) if sigma is None else sigma)).astype(cube.dtype)
    limits[-1, :: 2**levels] = 0
    limits = first = limits[:, :, None, None]
    if data is not None:
        steps = np.abs(starlet(data.astype(float), scales))
        steps[-1] = 0
        limits = first = limits + steps * np.array([limits[at:].sum(0) for at in range(scales + 1)])
    for left in reversed(range(iterations)):
        kept = sum(shrink(part, limit, threshold) for part, limit in zip(coefficients, limits, strict=True))
        if left:
            limits = first**2 / np.where(first > 0, first + np.abs(starlet(kept, scales)), 1)
    result = inverse_spectral(kept, levels)
    return np.maximum(result, 0) if positive else result


def shrink(values, limit, threshold):
    if threshold == "hard":
        return np.where(abs(values) > limit, values, 0)
    return np.sign(values) * np.maximum(abs(values) - limit, 0)

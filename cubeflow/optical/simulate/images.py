"""What a star or a galaxy looks like through the seeing."""

from functools import lru_cache

import numpy as np
from scipy import fft, special

from cubeflow.optical.simulate.bodies import Body, density_of
from cubeflow.optical.simulate.spectrograph import Spectrograph

SLICES = np.linspace(-1, 1, 9)  # of the velocity field, over the rotation speed
_GOLDEN = np.pi * (3 - np.sqrt(5))
_EDGE = 6  # in half-light radii
_MOST_REACH = 200


def reach(body: Body, spectrograph: Spectrograph) -> int:
    """The pixels from the centre that hold the body, and the seeing's wings down to 0.003 of a unit."""
    fwhm, beta = spectrograph.fwhm(0), spectrograph.beta
    core = _core(fwhm, beta)
    peak = (density_of(body.magnitude) + body.flux / 10) * (beta - 1) / (np.pi * core**2)
    wings = max(core * (peak / 0.003) ** (0.5 / beta), core * 100 ** (0.5 / (beta - 1)), 2 * fwhm)
    extent = _EDGE * max(body.size, body.halo_size * bool(body.halo) * 0.7) / spectrograph.pixel
    return int(min(np.hypot(wings, extent + fwhm) + 1, _MOST_REACH))


def _core(fwhm: float, beta: float) -> float:
    return fwhm / 2 / np.sqrt(2 ** (1 / beta) - 1)


def image(body: Body, spectrograph: Spectrograph, z: float, gas: bool) -> np.ndarray:
    """The stars' or the gas's light in channel `z`, centred on the nearest pixel, with a sum of 1.

    The first axis is of length one or, for gas that rotates, runs along `SLICES`.
    """
    radius, beta = reach(body, spectrograph), spectrograph.beta
    offsets = np.arange(-radius, radius + 1)
    rows, columns = ((offsets - (at - round(at))) ** 2 for at in (body.y, body.x))
    light = ((1 + (rows[:, None] + columns) / _core(spectrograph.fwhm(z), beta) ** 2) ** -beta)[None]
    if body.size or (gas and (body.halo or body.rotation)):
        size, intrinsic = _intrinsic(body, spectrograph.pixel, radius, gas)
        light = fft.irfft2(intrinsic * fft.rfft2(light.astype("float32"), size), size)
        light = light[:, : len(offsets), : len(offsets)]
    return np.ascontiguousarray(light / light.sum(), "float32")


@lru_cache(maxsize=16)
def _intrinsic(body: Body, pixel: float, radius: int, gas: bool) -> tuple[tuple[int, int], np.ndarray]:
    """The transform of the light before the seeing, from points of equal flux on a spiral."""
    halo = body.halo * gas
    extent = min(int(_EDGE * max(body.size, body.halo_size * bool(halo)) / pixel) + 2, radius)
    size = fft.next_fast_len(2 * radius + 1 + extent, real=True)
    slices = len(SLICES) if gas and body.rotation else 1
    light = np.zeros((slices, size, size), "float32")
    for share, half, index in ((1 - halo, body.size, body.sersic), (halo, body.halo_size, 1.0)):
        if not share:
            continue
        count = int(np.clip(100 * (half / pixel) ** 2, 100, 10_000))
        grid = np.geomspace(1e-4, _EDGE, 100)
        enclosed = special.gammainc(2 * index, special.gammaincinv(2 * index, 0.5) * grid ** (1 / index))
        r = np.interp((np.arange(count) + 0.5) / count, enclosed / enclosed[-1], grid)
        r, turn = np.tile(r, 2), np.r_[_GOLDEN * np.arange(count), _GOLDEN * np.arange(count) + np.pi]
        major, minor = r * half / pixel * np.array([np.cos(turn), body.axis_ratio * np.sin(turn)])
        sin, cos = np.sin(np.radians(body.pa)), np.cos(np.radians(body.pa))
        y, x = major * cos - minor * sin, -major * sin - minor * cos  # east is to the left
        speed = (1 + np.tanh(1.5 * r) * np.cos(turn)) / 2 * (slices - 1)
        kept = np.maximum(abs(y), abs(x)) < extent
        light += share / len(r) * _deposit(np.array([speed, y, x])[:, kept], light.shape)
    return (size, size), fft.rfft2(light)


def _deposit(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Share each point among the corners of its cell, on a grid that wraps."""
    corners = np.array(list(np.ndindex(2, 2, 2))).T[:, :, None] + np.floor(points).astype(int)[:, None]
    weights = (1 - abs(corners - points[:, None])).prod(0)
    cells = np.ravel_multi_index(tuple(corners), shape, mode="wrap")
    return np.bincount(cells.ravel(), weights.ravel(), int(np.prod(shape))).reshape(shape)

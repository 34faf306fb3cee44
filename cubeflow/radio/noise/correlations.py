"""The variance and the correlations of a cube's noise, from a sample of blocks."""

import math
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.numerics.correlation import lag_sums, source_free, spectral_correlation
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.noise.clouds import cloudy_channels, roughness

CORRELATION_BEAMS = 8
_SAMPLE_VOXELS = 2**22


def measure_correlations(
    normalized: Voxels, filled: list[Box], beam: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The variance, and the sky and spectral correlations of a source-free sample."""
    whole = Box.whole(normalized.shape)
    radius = max(min(math.ceil(CORRELATION_BEAMS * beam), max(whole.shape[1:]) // 3), 2)
    side = max(4 * radius, 160)
    size = (int(np.clip(_SAMPLE_VOXELS // (8 * side**2), 16, 64)), side, side)
    samples, voxels = [], 0
    for at in np.random.default_rng(0).permutation(len(filled)):
        middle = np.add(*filled[at]) // 2
        start = np.clip(middle - np.array(size) // 2, 0, np.maximum(np.subtract(whole.stop, size), 0))
        samples.append(
            filled[at] if whole.size <= _SAMPLE_VOXELS else Box.of(start, start + size).clip(whole)
        )
        if (voxels := voxels + samples[-1].size) >= _SAMPLE_VOXELS:
            break

    def measure(cloudy: np.ndarray) -> list[np.ndarray]:
        parts = [cloudy[box.slices[0]] for box in samples]
        results = normalized.map("correlation", partial(_block_lags, beam, radius), samples, parts)
        planes, *columns = zip(*results, strict=True)
        return [np.concatenate(planes, axis=1), *(np.sum(column, axis=0) for column in columns)]

    sums = measure(np.zeros(whole.shape[0], bool))
    z, rough, regions = sums[0]
    if (cloudy := cloudy_channels(z, rough, regions, whole.shape[0])).any():
        sums = measure(cloudy)
    _, sky, spectral = sums
    if not spectral[0, 0] > 0:
        raise CubeflowError("the cube has too few good voxels to measure its noise")
    variance = spectral[0, 0] / spectral[1, 0]
    sky = sky[0] / np.maximum(sky[1], 0.05 * sky[1].max()) / variance
    return variance, sky, spectral_correlation(spectral[0], spectral[1], beam)


def _block_lags(beam: float, radius: int, read: ReadBox, box: Box, cloudy: np.ndarray) -> tuple[Any, ...]:
    block = read(box)
    block[cloudy] = np.nan
    free = source_free(block, beam)
    mean = np.where(free, block, 0).sum(dtype=float) / max(free.sum(), 1)
    planes = np.array([np.arange(box.start[0], box.stop[0]), *roughness(block, beam)])
    return planes, *lag_sums(block - np.float32(mean), free, radius)

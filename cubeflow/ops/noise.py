"""Measure a cube's noise.

Every sample lies on a grid that the cube's shape fixes, so the model does not depend on any tiling.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cubeflow.kernels.correlation import correlation_fwhm, lag_sums, source_free, spectral_correlation, taper
from cubeflow.kernels.filters import FWHM
from cubeflow.kernels.noise import DEPTH_SCATTER, SIGMA_PER_DEPTH, block_levels
from cubeflow.kernels.smoothing import bin_map, smooth_map, steady
from cubeflow.model.cube import as_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import Continuum, Noise, beam_pixels
from cubeflow.ops.continuum import find_continuum
from cubeflow.ops.normalize import normalized_voxels
from cubeflow.ops.weights import relative_noise
from cubeflow.tiles.boxes import Box, even
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.overlap import map_overlap

_BLOCK = (64, 256, 256)
_MOST_CELLS = 2**19  # of the field, summed over blocks
_MOST_SECTIONS = 8
_SAMPLE_VOXELS = 2**22
_CORRELATION_BEAMS = 8
_GUESSED_BEAM = 4.0  # pixels, until the noise has said otherwise


def measure_noise(cube: Any, *, weights: Any = None, gain: Any = None, continuum: bool = True) -> Noise:
    """Measure the noise per channel and over the field, its correlations, and continuum residuals.

    This reads the cube. Blank and exactly zero voxels count as flagged.

    Parameters
    ----------
    cube : cube
    weights : path, cube or (y, x) array, optional
        Proportional to the inverse variance.
    gain : path, cube or (y, x) array, optional
        The primary beam by which the cube has been divided, so that the noise goes as 1 / gain.
    continuum : bool
        Look for spectra that hold continuum or its residuals.

    Returns
    -------
    Noise
    """
    cube = as_cube(cube)
    geometry = Geometry.of(cube)
    covariance = geometry.beam_covariance
    beam = _GUESSED_BEAM if covariance is None else max(beam_pixels(covariance), 1)
    relative = relative_noise(cube, weights, gain)
    flat = Voxels.of((cube if relative is None else map_overlap(np.divide, cube, relative)).data)
    baselines = find_continuum(flat, geometry.typical_channel_kms, beam) if continuum else Continuum.none()
    channel, field, cell, filled = _levels(flat, baselines, beam)
    noise = Noise(
        cube.shape, channel, field, cell, baselines, np.ones((1, 1)), np.ones(2), np.eye(2), relative
    )
    normalized = normalized_voxels(cube, noise)
    variance, sky, spectral = _correlations(normalized, filled, beam)
    if covariance is None:
        # Noise correlates over one beam with natural weighting, and over √2 beams after smoothing.
        beam = max(correlation_fwhm(sky) / 1.2, 1)
        if beam > 1.5 * _GUESSED_BEAM:
            variance, sky, spectral = _correlations(normalized, filled, beam)
        covariance = np.eye(2) * (beam / FWHM) ** 2
    widths, axes = np.linalg.eigh(covariance)
    return replace(
        noise,
        channel=channel * np.sqrt(variance),
        sky_correlation=sky * taper(len(sky) // 2, min(len(sky) // 2, _CORRELATION_BEAMS * beam) + 1),
        spectral_correlation=spectral,
        beam_covariance=axes * np.maximum(widths, FWHM**-2) @ axes.T,  # no source is smaller than a pixel
    )


def _levels(
    flat: Voxels, baselines: Continuum, beam: float
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...], list[Box]]:
    """σ by channel, the field with its cell, and the blocks that hold the most data."""
    nz, ny, nx = flat.shape
    depth = even(nz, _BLOCK[0])
    slabs = -(-nz // depth)
    cell = max(round(beam / 2), 2, math.ceil(math.sqrt(slabs * ny * nx / _MOST_CELLS)))
    block = (depth, even(ny, _BLOCK[1], cell), even(nx, _BLOCK[2], cell))
    boxes = Box.whole(flat.shape).split(block)
    results = flat.map("noise", partial(_block_depths, baselines, cell), boxes)
    patches = len(boxes) // slabs
    level, negatives, good = np.concatenate(
        [
            np.stack([planes for planes, _ in results[at : at + patches]], -1)
            for at in range(0, len(boxes), patches)
        ],
        1,
    )
    if not good.any():
        raise CubeflowError("the cube holds no data: every voxel is blank, zero or constant")
    if negatives.sum() < 0.05 * good.sum():
        raise CubeflowError(
            "the cube has almost no negative voxels, so its noise cannot be measured: "
            "use the unmasked cube, with its continuum subtracted"
        )
    raw, channel = _channel_levels(level, negatives, good, beam)
    per_section = -(-slabs // min(max(slabs // 2, 1), _MOST_SECTIONS))
    sums = np.zeros((-(-slabs // per_section), 2, 2, -(-ny // cell), -(-nx // cell)))
    for at, (box, (planes, cells)) in enumerate(zip(boxes, results, strict=True)):
        if planes[1].any():
            scale = np.average(planes[0] / np.nan_to_num(raw[box.slices[0]], nan=1), weights=planes[1])
            where: Any = (at // patches // per_section, ..., *box.coarsen((1, cell, cell)).slices[1:])
            sums[where] += cells * np.array([scale, 1])[:, None, None, None]
    field = smooth_map(*sums.sum(0))[None]
    if len(sums) > 1:
        field = field * [smooth_map(s / field, n) if n.any() else np.ones(n.shape[1:]) for s, n in sums]
    covered = sums[:, 1].any(axis=(0, 1))
    typical = np.median(field[:, covered]) if covered.any() else 1.0
    share = np.array([planes[2].sum() / box.size for box, (planes, _) in zip(boxes, results, strict=True)])
    filled = [box for box, part in zip(boxes, share, strict=True) if part >= 0.5 * share.max()]
    return channel * SIGMA_PER_DEPTH, field / typical, (depth * per_section, cell, cell), filled


def _block_depths(baselines: Continuum, cell: int, read: Reader, box: Box, _: None) -> tuple[np.ndarray, ...]:
    planes, pixels = block_levels(baselines.subtract(read(box), box.start))
    return planes, bin_map(pixels, cell)


def _channel_levels(
    level: np.ndarray, negatives: np.ndarray, good: np.ndarray, beam: float
) -> tuple[np.ndarray, ...]:
    """The mean depth of each channel, as measured and steadied, from (channel, patch) tables."""
    count = negatives.sum(1)
    patch = np.ones(level.shape[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        for _ in range(3):  # patches differ in depth, and in which of their channels are flagged
            raw = (negatives * level / patch).sum(1) / count
            patch = np.nan_to_num(np.nansum(negatives * level / raw[:, None], 0) / negatives.sum(0), nan=1)
    errors = DEPTH_SCATTER * np.sqrt(max(0.8 * beam**2, 1) / np.maximum(count, 1))
    steadied, trend = steady(np.log(raw), errors, 31)
    # Emission that fills a channel leaves few and shallow negatives, which is no sign of low noise.
    steadied = np.where(count < 0.4 * good.sum(1), np.maximum(steadied, trend), steadied)
    dead = (good.sum(1) == 0) | (steadied < trend - np.log(30))  # rounding errors in place of zeros
    return raw, np.where(dead, np.nan, np.exp(steadied))


def _correlations(normalized: Voxels, filled: list[Box], beam: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The variance, the sky correlation and the spectral correlation of a source-free sample."""
    whole = Box.whole(normalized.shape)
    radius = max(min(math.ceil(_CORRELATION_BEAMS * beam), max(whole.shape[1:]) // 3), 2)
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
    results = normalized.map("correlation", partial(_block_lags, beam, radius), samples)
    sky, spectral = (np.sum(column, axis=0) for column in zip(*results, strict=True))
    if not spectral[0, 0] > 0:
        raise CubeflowError("the cube has too few good voxels to measure its noise")
    variance = spectral[0, 0] / spectral[1, 0]
    sky = sky[0] / np.maximum(sky[1], 0.05 * sky[1].max()) / variance
    return variance, sky, spectral_correlation(spectral[0], spectral[1], beam)


def _block_lags(beam: float, radius: int, read: Reader, box: Box, _: None) -> tuple[np.ndarray, np.ndarray]:
    block = read(box)
    return lag_sums(block, source_free(block, beam), radius)

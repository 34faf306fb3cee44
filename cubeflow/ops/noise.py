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
from cubeflow.kernels.ripple import Band
from cubeflow.kernels.zero_level import band_drift, band_floor, band_parts, band_position
from cubeflow.model.cube import as_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import Noise, beam_pixels
from cubeflow.ops.continuum import find_continuum, gross_offset
from cubeflow.ops.levels import Levels, fill_value, measure_levels
from cubeflow.ops.normalize import normalized_voxels
from cubeflow.ops.ripple import find_ripple
from cubeflow.ops.weights import relative_noise
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.overlap import map_overlap

_SAMPLE_VOXELS = 2**22
_CORRELATION_BEAMS = 8
_GUESSED_BEAM = 4.0  # pixels, until the noise has said otherwise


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
    """
    cube = as_cube(cube)
    geometry = Geometry.of(cube)
    if geometry.is_optical:
        if weights is not None or gain is not None:
            raise CubeflowError("weights and gain apply to radio cubes; an optical cube takes its variance")
        from cubeflow.ops.optical.noise import measure_optical_noise  # slow to import

        return measure_optical_noise(cube, geometry)
    covariance = geometry.beam_covariance
    beam = _GUESSED_BEAM if covariance is None else max(beam_pixels(covariance), 1)
    relative = relative_noise(cube, weights, gain)
    flat = Voxels.of((cube if relative is None else map_overlap(np.divide, cube, relative)).data)
    fill = fill_value(flat)
    gross = gross_offset(flat, fill) if continuum else 0.0
    blank = Noise(
        cube.shape,
        np.ones(cube.shape[0]),
        relative=relative,
        offset=gross,
        quantised=geometry.quantised,
        fill=fill,
    )
    # A source is as wide as the beam, so its neighbours hold at least this share of its peak.
    sharpest = 0.02 if covariance is None else min(0.5 ** (1 + 0.72 / np.linalg.eigvalsh(covariance)[1]), 0.3)

    def levels(noise: Noise) -> Levels:
        if continuum:
            baselines = find_continuum(flat, geometry.typical_channel_kms, beam, noise.zero_level)
            noise = replace(noise, continuum=baselines)
        return measure_levels(flat, noise, beam, sharpest)

    noise, filled, may_ripple = levels(blank)
    band = find_ripple(flat, noise, filled, beam) if may_ripple else Band()
    if continuum and band.ripple is not None:
        noise, filled, _ = levels(replace(blank, ripple=band.ripple))

    def correlations(noise: Noise, beam: float) -> tuple[Any, ...]:
        return _correlations(*_without_clouds(cube, noise, filled, band.clear), beam)

    offset, drift, variance, sky, spectral = correlations(noise, beam)
    if drift and noise.ripple is None:  # left in, it passes for a correlation between all channels
        line = band_position(np.arange(cube.shape[0]), cube.shape[0])
        noise = replace(noise, ripple=drift * np.nanmedian(noise.channel) * line)
        offset, _, variance, sky, spectral = correlations(noise, beam)
    if covariance is None:
        # Noise correlates over one beam with natural weighting, and over √2 beams after smoothing.
        beam = max(correlation_fwhm(sky) / 1.2, 1)
        if beam > 1.5 * _GUESSED_BEAM:
            offset, _, variance, sky, spectral = correlations(noise, beam)
        covariance = np.eye(2) * (beam / FWHM) ** 2
    widths, axes = np.linalg.eigh(covariance)
    return replace(
        noise,
        channel=noise.channel * np.sqrt(variance),
        offset=gross + offset * float(np.nanmedian(noise.channel)),
        sky_correlation=sky * taper(len(sky) // 2, min(len(sky) // 2, _CORRELATION_BEAMS * beam) + 1),
        spectral_correlation=spectral,
        beam_covariance=axes * np.maximum(widths, FWHM**-2) @ axes.T,  # no source is smaller than a pixel
    )


def _without_clouds(
    cube: Any, noise: Noise, filled: list[Box], clear: np.ndarray | None
) -> tuple[Voxels, list[Box]]:
    """The normalised cube and its best blocks, less the channels whose emission no mask could leave out."""
    if clear is not None:
        noise = replace(noise, channel=np.where(clear, noise.channel, np.nan))
        counts = [np.isfinite(noise.channel[box.slices[0]]).sum() for box in filled]
        least = 0 if math.prod(noise.shape) <= _SAMPLE_VOXELS else max(counts) / 2
        filled = [box for box, count in zip(filled, counts, strict=True) if count >= least]
    return normalized_voxels(cube, noise), filled


def _correlations(
    normalized: Voxels, filled: list[Box], beam: float
) -> tuple[float, float, float, np.ndarray, np.ndarray]:
    """The mean, its drift, the variance, and the sky and spectral correlations of a source-free sample."""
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
    planes, *columns = zip(*results, strict=True)
    everything, good, sky, spectral = (np.sum(column, axis=0) for column in columns)
    z, totals, counts = np.concatenate(planes, axis=1)
    if not spectral[0, 0] > 0:
        raise CubeflowError("the cube has too few good voxels to measure its noise")
    mean, variance = totals.sum() / spectral[1, 0], spectral[0, 0] / spectral[1, 0]
    sky = sky[0] / np.maximum(sky[1], 0.05 * sky[1].max()) / variance
    along = spectral_correlation(spectral[0], spectral[1], beam)
    error = 1.5 * beam * np.sqrt((2 * along[:-1].sum() - 1 + along[-1] * whole.shape[0]) / spectral[1, 0])
    wings = 0.3 * (1 - spectral[1, 0] / good)  # what a galaxy that fills the sample leaves outside its mask
    positions, levels, errors = band_parts(band_position(z, whole.shape[0]), totals, counts, error)
    drift = band_drift(positions, levels, errors, wings)
    if mean < 0:  # an interferometer's negative bowl only cancels the emission, and is no offset
        mean = max(mean, min(everything / good, 0))
    else:
        mean, error = band_floor(levels, errors)
    return mean * (abs(mean) > 3 * error + wings), drift, variance, sky, along


def _block_lags(beam: float, radius: int, read: Reader, box: Box, _: None) -> tuple[Any, ...]:
    block = read(box)
    free = source_free(block, beam)
    totals, counts = np.where(free, block, 0).sum((1, 2), dtype=float), free.sum((1, 2))
    lags = lag_sums(block - np.float32(totals.sum() / max(counts.sum(), 1)), free, radius)
    planes = np.array([np.arange(box.start[0], box.stop[0]), totals, counts])
    return planes, np.nansum(block, dtype=float), np.isfinite(block).sum(), *lags

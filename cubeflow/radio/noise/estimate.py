"""Measure a cube's noise.

Every sample lies on a grid that the cube's shape fixes, so the model does not depend on any tiling.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.correlation import correlation_fwhm, taper
from cubeflow.core.numerics.filters import FWHM, gaussian_image
from cubeflow.detection.fill_value import fill_value
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.radio.baseline.continuum import find_continuum, gross_offset
from cubeflow.radio.baseline.ripple import find_ripple
from cubeflow.radio.baseline.zero_level import band_position
from cubeflow.radio.noise.correlations import CORRELATION_BEAMS, measure_correlations
from cubeflow.radio.noise.levels import Levels, measure_levels
from cubeflow.radio.noise.model import Noise, beam_pixels
from cubeflow.radio.noise.normalize import normalized_voxels
from cubeflow.radio.noise.weights import relative_noise

_GUESSED_BEAM = 4.0  # pixels, until the noise has said otherwise


def measure_radio_noise(
    cube: xr.DataArray, *, weights: Any = None, gain: Any = None, continuum: bool = True
) -> Noise:
    """`measure_noise` for a radio cube."""
    geometry = Geometry.of(cube)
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
    if continuum and may_ripple and (ripple := find_ripple(flat, noise, filled, beam)) is not None:
        noise, filled, _ = levels(replace(blank, ripple=ripple))
    normalized = normalized_voxels(cube, noise)
    offset, drift, variance, sky, spectral = measure_correlations(normalized, filled, beam)
    if drift and noise.ripple is None:  # left in, it passes for a correlation between all channels
        line = band_position(np.arange(cube.shape[0]), cube.shape[0])
        noise = replace(noise, ripple=drift * np.nanmedian(noise.channel) * line)
        normalized = normalized_voxels(cube, noise)
        offset, _, variance, sky, spectral = measure_correlations(normalized, filled, beam)
    if covariance is None:
        # Noise correlates over one beam with natural weighting, and over √2 beams after smoothing.
        beam = max(correlation_fwhm(sky) / 1.2, 1)
        if beam > 1.5 * _GUESSED_BEAM:
            offset, _, variance, sky, spectral = measure_correlations(normalized, filled, beam)
        covariance = np.eye(2) * (beam / FWHM) ** 2
    widths, axes = np.linalg.eigh(covariance)
    return replace(
        noise,
        channel=noise.channel * np.sqrt(variance),
        offset=gross + offset * float(np.nanmedian(noise.channel)),
        sky_correlation=sky * taper(len(sky) // 2, min(len(sky) // 2, CORRELATION_BEAMS * beam) + 1),
        spectral_correlation=spectral,
        beam_covariance=axes * np.maximum(widths, FWHM**-2) @ axes.T,  # no source is smaller than a pixel
    )


def nominal_noise(cube: xr.DataArray) -> Noise:
    """Noise that is correlated as the beam is, with which a search can be planned from the header alone."""
    beam = Geometry.of(cube).beam_covariance
    beam = np.eye(2) * (_GUESSED_BEAM / FWHM) ** 2 if beam is None else beam + np.eye(2) / 12
    correlation = gaussian_image(beam, math.ceil(4 * np.sqrt(beam.max())))
    return Noise(cube.shape, np.ones(len(cube)), sky_correlation=correlation, beam_covariance=beam)

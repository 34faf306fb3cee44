"""Measure a cube's noise and its background.

Every sample lies on a grid that the cube's shape fixes, so the model does not depend on any tiling.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.correlation import correlation_fwhm, taper
from cubeflow.core.numerics.filters import FWHM, gaussian_image
from cubeflow.detection.fill_value import fill_value
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.stages import trusting
from cubeflow.radio.background.baselines import find_baselines
from cubeflow.radio.background.interference import find_interference
from cubeflow.radio.noise.correlations import CORRELATION_BEAMS, measure_correlations
from cubeflow.radio.noise.levels import measure_levels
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
    noise = Noise(
        cube.shape, np.ones(len(cube)), relative=relative, quantised=geometry.quantised, fill=fill_value(flat)
    )
    baseline_error = 0.0
    if continuum:
        with trusting():  # `measure_levels` reads whole chunks, and so verifies them at no cost
            level, pixels, sources, baselines, baseline_error = find_baselines(
                flat, geometry, beam, noise.fill
            )
        offset = float(np.median(level))
        ripple = level - offset if np.ptp(level) else None
        noise = replace(
            noise, offset=offset, ripple=ripple, continuum=pixels, sources=sources, baselines=baselines
        )
    # A source is as wide as the beam, so its neighbours hold at least this share of its peak.
    sharpest = 0.02 if covariance is None else min(0.5 ** (1 + 0.72 / np.linalg.eigvalsh(covariance)[1]), 0.3)
    noise, filled, striped = measure_levels(flat, noise, beam, sharpest)
    noise = _with_correlations(cube, noise, filled, beam, covariance)
    if continuum:
        bursts, stripes = find_interference(
            normalized_voxels(cube, noise), noise, striped, covariance is not None
        )
        noise = replace(noise, bursts=bursts, stripes=stripes)
        if len(bursts) or len(stripes):
            noise = _with_correlations(cube, noise, filled, noise.beam_pixels, covariance)
    # The error of a baseline is common to the channels of a line, as a correlation at all lags is.
    shared = baseline_error * (2 * noise.spectral_correlation[:-1].sum() - 1)
    return replace(noise, spectral_correlation=(noise.spectral_correlation + shared) / (1 + shared))


def _with_correlations(
    cube: xr.DataArray, noise: Noise, filled: list[Box], beam: float, covariance: np.ndarray | None
) -> Noise:
    """Without the beam's `covariance`, `beam` is a first guess."""
    normalized = normalized_voxels(cube, noise)
    variance, sky, spectral = measure_correlations(normalized, filled, beam)
    if covariance is None:
        # Noise correlates over one beam with natural weighting, and over √2 beams after smoothing.
        guess, beam = beam, max(correlation_fwhm(sky) / 1.2, 1)
        if beam > 1.5 * guess:
            variance, sky, spectral = measure_correlations(normalized, filled, beam)
        covariance = np.eye(2) * (beam / FWHM) ** 2
    widths, axes = np.linalg.eigh(covariance)
    return replace(
        noise,
        channel=noise.channel * np.sqrt(variance),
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

"""The pass over the cube that fits what comes and goes along the band: stripes, fringes and bursts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, even
from cubeflow.core.numerics.correlation import correlation_fwhm
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.background.baselines import PATCH
from cubeflow.radio.background.bursts import bright_places, burst_spectrum, streak_image
from cubeflow.radio.background.model import Spots, Waves, scale_map
from cubeflow.radio.background.segments import coarse_scale
from cubeflow.radio.background.tuning import WILD
from cubeflow.radio.background.waves import coarse_step, fit_waves, has_waves
from cubeflow.radio.noise.model import Noise

_CHANNELS = 64
_BINNING = 4  # channels, for the first look that most blocks need no more than
_FINER = 0.85  # beams; gridding correlates a dish's noise over about 0.7, and an array's beam over 1 or more


def find_interference(normalized: Voxels, noise: Noise, has_beam: bool) -> tuple[Spots, Waves]:
    """This reads the cube once.

    Bursts can be told from sources only if the header gives the beam, and the noise shows that the data hold
    finer detail than that, as a gridded dish's do and an interferometer's do not.
    """
    has_bursts = has_beam and correlation_fwhm(noise.sky_correlation) < _FINER * noise.beam_pixels
    boxes = Box.whole(noise.shape).split(list(map(even, noise.shape, (_CHANNELS, PATCH, PATCH))))
    fit = partial(_fit, replace(noise.with_background(0), relative=None), has_bursts)
    spots, waves = zip(*normalized.map("interference", fit, boxes), strict=True)
    return Spots.join(spots), Waves.join(waves)


def haar_modes(count: int) -> np.ndarray:
    """An orthonormal basis of steps, from the widest to the narrowest. A burst of any length needs few."""
    spans, modes = [(0, count)], np.ones((count, count))
    for mode in modes[1:]:
        start, stop = spans.pop(0)
        middle = (start + stop) // 2
        mode[:start], mode[start:middle], mode[middle:stop], mode[stop:] = 0, stop - middle, start - middle, 0
        spans += [(a, b) for a, b in ((start, middle), (middle, stop)) if b - a > 1]
    return modes / np.linalg.norm(modes, axis=1, keepdims=True)


def _binned(block: np.ndarray, step: int = 1) -> np.ndarray:
    factors = _BINNING, step, step
    sums = np.empty(Box.whole(block.shape).coarsen(factors).shape, "float32")
    bin_weighted(block, np.ones(len(block), "float32"), factors, sums)
    return sums


def _fit(noise: Noise, has_bursts: bool, read: ReadBox, box: Box, _: None) -> tuple[Spots, Waves]:
    channel, beam = np.nan_to_num(noise.channel[box.slices[0]]), noise.beam_pixels
    if np.count_nonzero(channel) < _BINNING**2:
        return Spots(), Waves()
    block, step, waves = read(box), coarse_step(beam), Waves()
    unit = np.full((1, *box.shape[1:]), channel.max(), "float32")
    sigma = 1 / noise.divide(unit, (box.start[0] + int(channel.argmax()), *box.start[1:]))[0]
    spots = [
        Spots.one(
            box.start + corner, (spectrum * channel)[None], (image * np.nan_to_num(sigma[pixels]))[None]
        )
        for corner, pixels, spectrum, image in (_bursts(block, noise) if has_bursts else ())
    ]
    cells = _binned(block, step)
    if cells.any() and has_waves(cells, haar_modes(len(cells)), beam / step, by_pixel=False):
        scale, modes = coarse_scale(sigma), haar_modes(len(block))
        block *= np.minimum(sigma / scale_map(scale, sigma.shape), WILD)
        good = np.isfinite(block)
        block[~good] = 0
        if fit := fit_waves(block, good, modes, beam, by_pixel=False, binning=_BINNING):
            waves = Waves.one(box, modes[fit.modes] * channel, fit.transforms, scale)
    return Spots.join(spots), waves


def _bursts(block: np.ndarray, noise: Noise) -> Iterator[tuple[Any, ...]]:
    """Subtract each from a normalised block, and give its corner, its pixels, its spectrum and its image."""
    sums = _binned(block)
    for planes, y, x in bright_places(sums, noise.beam_pixels):
        channels = np.s_[planes.start * _BINNING : planes.stop * _BINNING]
        streak = streak_image(sums[planes].sum(0), y, x, noise.beam_covariance, noise.sky_correlation)
        if streak is not None:
            pixels, image = streak
            if (spectrum := burst_spectrum(np.nan_to_num(block[:, *pixels]), image, channels)).any():
                block[:, *pixels] -= np.multiply.outer(spectrum, image)
                sums[:, *pixels] = _binned(np.ascontiguousarray(block[:, *pixels]))
                yield np.array([0, pixels[0].start, pixels[1].start]), pixels, spectrum, image

"""The pass over the cube that fits what comes and goes along the band: stripes, fringes and bursts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.correlation import correlation_fwhm
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.background.bursts import bright_places, burst_spectrum, streak_image
from cubeflow.radio.background.model import Spots, Waves, scale_map
from cubeflow.radio.background.segments import coarse_scale
from cubeflow.radio.background.shadows import find_shadow
from cubeflow.radio.background.tuning import MASK_SNR, WILD
from cubeflow.radio.background.waves import fit_waves, has_waves
from cubeflow.radio.noise.model import Noise

_BINNING = 4  # channels, for the first look that most blocks need no more than
_FINER = 0.85  # beams; gridding correlates a dish's noise over about 0.7, and an array's beam over 1 or more
_PASSES = 3  # a strong burst hides the weaker ones beside it until it is removed
Streak = tuple[tuple[slice, ...], np.ndarray, np.ndarray]  # pixels, spectra and maps


def find_interference(
    normalized: Voxels, noise: Noise, striped: dict[Box, bool], has_beam: bool
) -> tuple[Spots, Waves]:
    """`striped` cuts the cube into blocks, and says which `may_be_striped`. Only those need be read.

    A dish's cube is read whole, for its streaks. It is known by noise that holds finer detail than the
    header's beam, as an interferometer's does not.
    """
    is_scanned = has_beam and correlation_fwhm(noise.sky_correlation) < _FINER * noise.beam_pixels
    boxes = [box for box in striped if is_scanned or striped[box]]
    fit = partial(_fit, replace(noise.with_background(0), relative=None), is_scanned)
    parts = normalized.map("interference", fit, boxes, [striped[box] for box in boxes]) if boxes else []
    return Spots.join([spots for spots, _ in parts]), Waves.join([waves for _, waves in parts])


def may_be_striped(block: np.ndarray, levels: np.ndarray, beam: float) -> bool:
    """A first look at a block, with the `levels` of its planes' noise."""
    if np.count_nonzero(levels) < _BINNING**2:
        return False
    cells = _binned(block, step := max(round(beam + 0.1), 1), 1 / np.where(levels > 0, levels, np.inf))
    cells[~np.isfinite(cells)] = 0
    scale = ndimage.uniform_filter(np.minimum(abs(cells), 1e3 * step**2).mean(0), 2 * _BINNING + 1)
    cells /= np.maximum(scale, 1e-3 * scale.max() + 1e-30)
    return bool(cells.any()) and has_waves(cells, haar_modes(len(cells)), beam / step, by_pixel=False)


@lru_cache(maxsize=8)
def haar_modes(count: int) -> np.ndarray:
    """An orthonormal basis of steps, from the widest to the narrowest. A burst of any length needs few."""
    spans, modes = [(0, count)], np.ones((count, count))
    for mode in modes[1:]:
        start, stop = spans.pop(0)
        middle = (start + stop) // 2
        mode[:start], mode[start:middle], mode[middle:stop], mode[stop:] = 0, stop - middle, start - middle, 0
        spans += [(a, b) for a, b in ((start, middle), (middle, stop)) if b - a > 1]
    return modes / np.linalg.norm(modes, axis=1, keepdims=True)


def _binned(block: np.ndarray, step: int = 1, weights: ArrayLike = 1) -> np.ndarray:
    factors = _BINNING, step, step
    sums = np.empty(Box.whole(block.shape).coarsen(factors).shape, "float32")
    bin_weighted(block, np.full(len(block), weights, "float32"), factors, sums)
    return sums


def _fit(noise: Noise, is_scanned: bool, read: ReadBox, box: Box, is_striped: bool) -> tuple[Spots, Waves]:
    channel, beam = np.nan_to_num(noise.channel[box.slices[0]]), noise.beam_pixels
    if not channel.any():
        return Spots(), Waves()
    block, waves = read(box), Waves()
    unit = np.full((1, *box.shape[1:]), channel.max(), "float32")
    sigma = 1 / noise.divide(unit, (box.start[0] + int(channel.argmax()), *box.start[1:]))[0]
    spots = [
        Spots.one(
            np.add(box.start, (0, pixels[0].start, pixels[1].start)),
            spectra * channel,
            maps * np.nan_to_num(sigma[pixels]),
        )
        for pixels, spectra, maps in (_streaks(block, noise) if is_scanned else ())
    ]
    if is_striped and np.isfinite(block).any():
        scale, modes = coarse_scale(sigma), haar_modes(len(block))
        block *= np.minimum(sigma / scale_map(scale, sigma.shape), WILD)
        good = np.isfinite(block)
        block[~good] = 0
        if fit := fit_waves(block, good, modes, beam, by_pixel=False, binning=_BINNING):
            waves = Waves.one(box, modes[fit.modes] * channel, fit.transforms, scale)
    return Spots.join(spots), waves


def _streaks(block: np.ndarray, noise: Noise) -> Iterator[Streak]:
    """Subtract each burst and shadow from a normalised block, and give it."""
    sums, beam = _binned(block), noise.beam_pixels
    for done in range(_PASSES):
        has_bursts = False
        for snr, planes, y, x in bright_places(sums, beam):
            found = _burst(block, sums, planes, y, x, noise)
            has_bursts |= found is not None
            if found is None and not done and snr > 2 * MASK_SNR:
                lines = np.flatnonzero(sums[:, y, x] > sums[:, y, x].max() / 4)
                area = max(noise.sky_correlation.sum(), 1)
                found = find_shadow(block, sums[lines].sum(0), y, x, beam, area)
            if found and found[1].any():
                pixels, spectra, maps = found
                block[:, *pixels] -= np.tensordot(spectra.T, maps, 1)
                sums[:, *pixels] = _binned(np.ascontiguousarray(block[:, *pixels]))
                yield found
        if not has_bursts:
            return


def _burst(block: np.ndarray, sums: np.ndarray, planes: slice, y: int, x: int, noise: Noise) -> Streak | None:
    """The burst through a bright place in some planes of the binned `sums`, if there is one."""
    burst = streak_image(sums[planes].sum(0), y, x, noise.beam_covariance, noise.sky_correlation)
    if burst is None:
        return None
    (pixels, image), channels = burst, np.s_[planes.start * _BINNING : planes.stop * _BINNING]
    return pixels, burst_spectrum(np.nan_to_num(block[:, *pixels]), image, channels)[None], image[None]

"""The pass over the cube that fits all that lasts along the band: levels, baselines and continuum.

Each patch of sky, with a long section of the band, is fitted by itself. Their grid is fixed by the cube's
shape, so the result does not depend on any tiling.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.detection.bad_voxels import dead_border
from cubeflow.engine.graph import Voxels
from cubeflow.radio.background.continuum import fit_continuum, smoothed
from cubeflow.radio.background.level import cloudy_segments, fit_level, highest_level
from cubeflow.radio.background.model import SCALE_CELLS, Continuum, Spots, Waves, scale_map
from cubeflow.radio.background.segment_sums import standardize
from cubeflow.radio.background.segments import Reduced, coarse_scale, reduce_patch, sky_patches
from cubeflow.radio.background.spectrum import Band
from cubeflow.radio.background.tuning import FILLED_BAND_KMS, SEGMENT_KMS, WIDE_BEAMS, WILD
from cubeflow.radio.background.waves import coarse_step, fit_waves, has_waves
from cubeflow.radio.matched.widths import widest_line_kms

_FEWEST_SEGMENTS, _MOST_SEGMENTS = 24, 192
_TASK_VOXELS = 2**26


class Baselines(NamedTuple):
    """What `find_baselines` gives."""

    level: np.ndarray  # by channel
    continuum: Continuum
    spots: Spots
    waves: Waves
    error: float  # the variance of a pixel's baseline, over that of one channel's noise


@dataclass(frozen=True)
class _Patch:
    box: Box
    level: np.ndarray  # NaN if the patch is blank
    spots: Spots = field(default_factory=Spots)
    waves: Waves = field(default_factory=Waves)
    pixels: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    inflation: np.ndarray = field(default_factory=lambda: np.zeros(0))
    error: float = 0.0


def find_baselines(voxels: Voxels, geometry: Geometry, beam: float, fill: float | None) -> Baselines:
    """This reads the cube once."""
    channels, kms = voxels.shape[0], geometry.typical_channel_kms
    length = max(min(max(round(SEGMENT_KMS / kms), 4), channels // _FEWEST_SEGMENTS), 1)
    sections = -(-(channels // length) // _MOST_SEGMENTS)
    count = channels // length // sections
    edges = np.linspace(0, channels, sections * count + 1).round().astype(int)
    patches = sky_patches(voxels.shape)
    tasks = min(-(-max(each.size for each in patches) // (sections * _TASK_VOXELS)), count)
    groups = [
        edges[first + group[0] : first + group[-1] + 2]
        for first in range(0, sections * count, count)
        for group in np.array_split(np.arange(count), tasks)
    ]
    boxes = [patch.planes(group[0], group[-1]) for patch in patches for group in groups]
    fit = partial(_fit_patch, edges, beam, kms, 2 * widest_line_kms(geometry))
    reduce = partial(reduce_patch, fill, beam)
    fits: list[_Patch] = voxels.map("continuum", reduce, boxes, groups * len(patches), then=(fit, tasks))
    by_section = [np.array([each.level for each in fits[at::sections]]) for at in range(sections)]
    level = np.nan_to_num(np.concatenate([first_axis_median(each) for each in by_section]))
    pixels, inflation = (np.concatenate([getattr(each, n) for each in fits]) for n in ("pixels", "inflation"))
    return Baselines(
        level,
        Continuum.of(pixels, inflation),
        Spots.join([each.spots for each in fits]),
        Waves.join([part for each in fits for part in (each.waves, _own_level(each, level))]),
        float(np.mean([each.error for each in fits])),
    )


def _own_level(patch: _Patch, level: np.ndarray) -> Waves:
    """How a patch's level differs from the cube's, as the first cell of a transform."""
    spectrum = np.nan_to_num(patch.level - level[patch.box.slices[0]])
    transform = np.full((1, 1, 1), np.sqrt(np.prod(patch.box.shape[1:])) * spectrum.any())
    return Waves.one(patch.box, spectrum[None], transform, np.ones((SCALE_CELLS, SCALE_CELLS)))


def _segments(patch: Reduced, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which segments to fit, their (segment, channel) shares of the channels, and their weights."""
    z = np.arange(patch.box.start[0], patch.box.stop[0])
    own = edges[(edges >= z[0]) & (edges <= z[-1] + 1), None]
    shares = ((z >= own[:-1]) & (z < own[1:])) * patch.weights.astype(float)
    with np.errstate(all="ignore"):
        shares /= shares.sum(1, keepdims=True)
        variance = shares**2 @ np.nan_to_num(patch.sigma.astype(float)) ** 2
        weights = np.minimum(first_axis_median(variance) / variance, 1)
        kept = weights > WILD**-4
    kept[kept] = ~cloudy_segments(_by_segment(patch.regions, shares[kept]))
    return kept, shares[kept], weights[kept]


def _by_segment(regions: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The means of the regions in each segment, from those in each channel."""
    with np.errstate(all="ignore"):
        return shares @ np.nan_to_num(regions) / (shares @ np.isfinite(regions))


def _fit_patch(edges: np.ndarray, beam: float, kms: float, widest_kms: float, parts: list[Reduced]) -> _Patch:
    patch = Reduced.join(parts) if len(parts) > 1 else parts[0]
    box, (kept, shares, weights) = patch.box, _segments(patch, edges)
    if len(shares) < _FEWEST_SEGMENTS // 3 or not patch.steps[0].any():
        return _Patch(box, np.full(box.shape[0], np.nan))
    band = Band.of(shares, weights, kms, widest_kms)
    covered = (patch.steps[0] > 0) & ~dead_border(patch.steps, beam)
    noise = patch.sigma / first_axis_median(patch.sigma)
    level = fit_level(
        patch.regions,
        ndimage.median_filter(np.nan_to_num(noise), 5),
        band,
        covered.sum() > WIDE_BEAMS * beam**2,
    )
    sigma = np.where(covered, patch.steps[0] / np.maximum(patch.steps[1], 1), np.float32(np.nan))
    if level.max() > 0:
        sample = patch.means[:, *np.argwhere(covered)[:: 1 + covered.sum() // 2048].T][kept]
        error = np.nanmedian(sigma) * np.sqrt(np.median((shares**2).sum(1)))
        highest = highest_level(sample, error, _by_segment(patch.regions, shares))
        level = np.minimum(level, np.interp(np.arange(len(level)) / len(level), band.centres, highest))
    if box.shape[0] * kms < FILLED_BAND_KMS / 4:  # even a line's flank may be flat
        return _Patch(box, level)
    scale = coarse_scale(sigma)
    # A pixel that is far noisier than its neighbours is scaled by its own noise.
    sigma = np.maximum(scale_map(scale, sigma.shape), sigma / WILD)
    planes = patch.means if kept.all() else patch.means[kept]
    good = standardize(planes, (shares @ level).astype("float32"), 1 / sigma)
    waves, error, smooth = Waves(), 0.0, smoothed(planes, beam)
    may_have = has_waves(smooth, band.modes, beam / coarse_step(beam), by_pixel=True)
    if may_have and (fit := fit_waves(planes, good, band.modes, beam, by_pixel=True)):
        waves = Waves.one(box, band.spectra[fit.modes], fit.transforms, scale)
        error = fit.freedom / (shares > 0).sum()
        np.subtract(planes, fit.planes, out=planes, where=good)
        smooth = smoothed(planes, beam)
        del fit
    spots, pixels, inflation = [], [np.zeros((0, 2), int)], [np.zeros(0)]
    for (top, left), spectrum, image, raised in fit_continuum(planes, smooth, good, band, beam):
        start = np.add(box.start, (0, top, left))
        unit = np.nan_to_num(sigma[top : top + image.shape[0], left : left + image.shape[1]])
        spots.append(Spots.one(start, spectrum[None], (image * unit)[None]))
        pixels.append(np.argwhere(raised) + start[1:])
        inflation.append(raised[raised > 0])
    return _Patch(
        box, level, Spots.join(spots), waves, np.concatenate(pixels), np.concatenate(inflation), error
    )

"""Take the spectral features of bright stars out of their surroundings.

A star has one spectrum. What the continuum leaves of it, read at the core, is therefore in the wings too.
"""

from dataclasses import fields
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import check_noise, cleaned
from cubeflow.optical.cleaning.starless import Star, StarlessNoise
from cubeflow.optical.matched.continuum_sources import find_continuum_sources
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.noise.scatter import MEAN_TROUGH
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES, SeeingFilters

_LEAST_SCATTER = 2.0  # the scatter at a star's core, over that of blank sky
COMPACT = 1.35  # seeing discs; a galaxy has no one spectrum
_CORE, _OWN = 0.8, 0.5  # seeing discs: where the spectrum is read, and where a line may be the star's own
_WINGS = 1.6  # light beyond this multiple of the seeing's profile is a neighbour's
_MOST_PIXELS = 40
_MISMATCH = 0.08  # of a feature: how far its image may differ from the continuum's
_OWN_LINES = ((2.7, 250), (3.7, 1500))  # a feature of this S/N may be a line, and stays to this many km/s


def without_stars(cube: xr.DataArray, noise: OpticalNoise) -> StarlessNoise:
    """The noise, with the stars that the cleaning is to subtract. This reads the cube around them."""
    check_noise(cube, noise)
    if isinstance(noise, StarlessNoise):
        return noise
    scatter, sources = Scatter.of(noise, [1.0]), find_continuum_sources(cube, noise)
    fwhm, whole = scatter.filters.fwhm, Box.whole(noise.shape)
    sources = sources[sources["size"] < COMPACT * fwhm]
    places = np.column_stack([sources["y"], sources["x"]]).clip(0, np.subtract(noise.shape[1:], 1))
    brightness = np.sqrt((scatter.brightness[0] ** 2).mean(0)) / np.median(scatter.level)
    core_scatter = (noise.roughness * brightness)[*places.round().astype(int).T]
    places, core_scatter = places[core_scatter > _LEAST_SCATTER], core_scatter[core_scatter > _LEAST_SCATTER]
    # The wings fall as about the fourth power of the distance.
    radii = np.minimum(np.ceil(fwhm * (1 + 2 * core_scatter[:, None] ** 0.25) / noise.stretch), _MOST_PIXELS)
    boxes = [
        Box.of((0, *at), (noise.shape[0], *(at + 1))).grow((0, *radius)).clip(whole)
        for at, radius in zip(places.round(), radii, strict=True)
    ]
    rows = list(np.column_stack([places, core_scatter]))
    found = cleaned(cube, noise, "pair").map("stars", partial(_star, noise, scatter), boxes, rows)
    roughness = noise.roughness.copy()
    for star, left in found:
        roughness[star.sky] = np.minimum(roughness[star.sky], noise.roughness[star.sky] * left)
    known = {field.name: getattr(noise, field.name) for field in fields(noise)}
    return StarlessNoise(**known | {"roughness": roughness}, stars=tuple(star for star, _ in found))


def _star(
    noise: OpticalNoise, scatter: Scatter, read: ReadBox, box: Box, row: np.ndarray
) -> tuple[Star, np.ndarray]:
    """The star of a `row` of (y, x, core_scatter), and the share of the roughness that its removal leaves."""
    place, (y, x) = row[:2], np.ogrid[box.slices[1:]]
    distance = noise.distance(y - place[0], x - place[1])
    core = distance <= max(_CORE * scatter.filters.fwhm, 1, distance.min())
    images = _images(noise, box, noise.sampling.squared_distances(y - place[0], x - place[1]), core)
    rows, columns = (at[core.any(axis)] for at, axis in ((y[:, 0], 1), (x[0], 0)))
    inner = Box.of((0, rows[0], columns[0]), (box.stop[0], rows[-1] + 1, columns[-1] + 1))
    block, inverse = (each[:, core[inner.within(box)[1:]]] for each in read(inner))
    shape = noise.segment_shares.T @ images[:, core] * (inverse > 0)
    power = (shape**2).sum(1)
    power[power <= 0.3 * power.max()] = np.inf  # blanks hold the core
    features = (shape * block).sum(1) / power
    error = np.linalg.norm(shape / np.where(inverse > 0, inverse, np.inf), axis=1) / power
    error *= scatter.local(np.arange(len(error)), *place.round().astype(int), size=0)
    kms = float(np.median(abs(noise.sampling.kms)))
    heights = _heights(features / np.where(error > 0, error, np.inf), kms)
    own = [ndimage.maximum_filter1d(heights > snr, 2 * round(reach / kms) + 1) for snr, reach in _OWN_LINES]
    is_free = ~np.any(own, axis=0)
    # Taking too much of a bump and too little of a trough leaves nothing that could pass for emission.
    features = (features + _MISMATCH * abs(features)) * is_free
    star = Star(box.start[1:], images, core, features.astype("float32"), float(row[2]))
    before, after = _troughs(noise, scatter.filters, star, is_free, read, box)
    blank = scatter.blank[0][star.sky]
    local = (
        np.median(scatter.local(np.arange(0, len(error), 16)[:, None, None], y, x, size=0), axis=0) / blank
    )
    left = ((local * after / (before + 1e-30)) ** 2 - 1) / np.maximum(local**2 - 1, 1e-6)
    left = np.sqrt(left.clip(_MISMATCH**2, 1))
    return star, np.where((distance < _OWN * scatter.filters.fwhm) | (before == 0), 1, left)


def _images(noise: OpticalNoise, box: Box, distance2: np.ndarray, core: np.ndarray) -> np.ndarray:
    """The star's continuum in each segment, with a sum of 1 over its core."""
    images = []
    for z, light in zip(noise.segment_middles, noise.continuum[:, *box.slices[1:]], strict=True):
        point = moffat(distance2, *map(float, noise.moffat(z))).mean(0)
        point /= point[core].sum()
        seen = core & np.isfinite(light)
        flux = light[seen].sum() / point[seen].sum() if seen.any() else 0
        images.append(np.fmin(light / flux, _WINGS * point) if flux > 0 else point)
    return np.array(images, "float32")


def _heights(snr: np.ndarray, kms: float) -> np.ndarray:
    """How far each plane of a spectrum stands above its scatter, at the width that suits it best."""
    smooth = np.array(
        [ndimage.gaussian_filter1d(snr, sigma / kms, mode="constant") for sigma in (60, 150, 400)]
    )
    return (MEAN_TROUGH * smooth / (np.maximum(-smooth, 0).mean(1, keepdims=True) + 1e-30)).max(0)


def _troughs(
    noise: OpticalNoise, filters: SeeingFilters, star: Star, used: np.ndarray, read: ReadBox, box: Box
) -> np.ndarray:
    """The summed negative part of the filtered cube at each pixel, with the star and without."""
    troughs = np.zeros((2, *box.shape[1:]))
    for slab in box.split((128 * TYPICAL_PLANES, *noise.shape[1:])):
        (block, inverse), planes = read(slab), np.arange(slab.start[0], slab.stop[0])
        binned = np.empty(slab.coarsen((TYPICAL_PLANES, 1, 1)).shape, "float32")
        for total in troughs:
            bin_weighted(block * inverse, used[planes].astype("float32"), (TYPICAL_PLANES, 1, 1), binned)
            total += np.maximum(-next(filters.apply(binned, planes[::TYPICAL_PLANES])), 0).sum(0)
            star.subtract(noise, block, slab.start)
    return troughs

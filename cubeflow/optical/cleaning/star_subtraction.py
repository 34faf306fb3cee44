"""Subtract stars and quasars, with a PSF that is taken from their own continuum.

A point source has one spectrum. Whatever its core shows is therefore in its wings too, in proportion to the
continuum there.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box, even
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.engine.graph import ReadBox
from cubeflow.io.variance import filled
from cubeflow.optical.cleaning.clean import check_noise, cleaned
from cubeflow.optical.cleaning.continuum_knots import interpolate
from cubeflow.optical.cleaning.starless import Star, StarlessNoise, band_terms
from cubeflow.optical.cleaning.voxel_errors import flat
from cubeflow.optical.matched.continuum_sources import find_continuum_sources
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.noise.scatter import MEAN_TROUGH
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES, SeeingFilters
from cubeflow.optical.tuning import STARS

COMPACT = STARS.compact
_SLAB = 512  # planes


def without_stars(cube: xr.DataArray, noise: OpticalNoise) -> StarlessNoise:
    """The noise, with the bright point sources that the cleaning is to subtract. This reads around them.

    They keep their narrow emission lines, since a compact galaxy looks like a star.
    """
    check_noise(cube, noise)
    if isinstance(noise, StarlessNoise):
        return noise
    scatter, sources = Scatter.of(noise, [1.0]), find_continuum_sources(cube, noise)
    sources = sources[sources["size"] < STARS.compact * scatter.filters.fwhm]
    places = np.column_stack([sources["y"], sources["x"]]).clip(0, np.subtract(noise.shape[1:], 1))
    scatters = _core_scatter(noise, scatter, places, noise.roughness)
    bright = scatters > STARS.least_scatter
    found = _measure(cube, noise, scatter, places[bright], scatters[bright], keeps_lines=True)
    roughness = noise.roughness.copy()
    for star, left in found:
        roughness[star.sky] = np.minimum(roughness[star.sky], noise.roughness[star.sky] * left)
    return StarlessNoise.of(noise, tuple(star for star, _ in found), roughness=roughness)


def without_point_sources(cube: xr.DataArray, noise: OpticalNoise, places: np.ndarray) -> OpticalNoise:
    """As `without_stars`, where the sources at rows of (y, x) lose their emission lines too."""
    if not len(places):
        return noise
    known = noise.stars if isinstance(noise, StarlessNoise) else ()
    others = StarlessNoise.of(noise, tuple(s for s in known if not any(s.covers(*at) for at in places)))
    scatter, places = Scatter.of(noise, [1.0]), places.clip(0, np.subtract(noise.shape[1:], 1))
    # A quasar's lines are several times as high as its continuum.
    scatters = _core_scatter(noise, scatter, places, np.ones(noise.shape[1:]))
    stars = others.stars
    for at in np.argsort(-scatters, kind="stable"):  # in turn, since a lensed quasar's images overlap
        ((star, _),) = _measure(
            cube, StarlessNoise.of(noise, stars), scatter, places[[at]], scatters[[at]], False
        )
        stars += (star,)
    return StarlessNoise.of(noise, stars)


def _core_scatter(noise: OpticalNoise, scatter: Scatter, places: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The S/N at each core of features that are this `share` of the continuum."""
    brightness = np.sqrt((scatter.brightness[0] ** 2).mean(0)) / np.median(scatter.level)
    return (share * brightness)[*places.round().astype(int).T]


def _measure(
    cube: xr.DataArray,
    noise: OpticalNoise,
    scatter: Scatter,
    places: np.ndarray,
    scatters: np.ndarray,
    keeps_lines: bool,
) -> list[tuple[Star, np.ndarray]]:
    # The wings fall as about the fourth power of the distance.
    radii = np.minimum(1 + 2 * scatters[:, None] ** 0.25, STARS.widest) * scatter.filters.fwhm / noise.stretch
    boxes = [
        Box.of((0, *at), (noise.shape[0], *(at + 1))).grow((0, *radius)).clip(Box.whole(noise.shape))
        for at, radius in zip(places.round(), np.ceil(radii), strict=True)
    ]
    return cleaned(cube, noise, "survey").map(
        "stars", partial(_star, noise, scatter, keeps_lines), boxes, list(places)
    )


def _star(
    noise: OpticalNoise, scatter: Scatter, keeps_lines: bool, read: ReadBox, box: Box, place: np.ndarray
) -> tuple[Star, np.ndarray]:
    """The star at (y, x), and the share of the roughness that its removal leaves."""
    (y, x), fwhm, planes = np.ogrid[box.slices[1:]], scatter.filters.fwhm, np.arange(noise.shape[0])
    distance, distance2 = (
        f(y - place[0], x - place[1]) for f in (noise.distance, noise.sampling.squared_distances)
    )
    core = distance <= max(STARS.core * fwhm, 1, distance.min())
    slabs = box.split((even(len(planes), min(_SLAB, -(-len(planes) // 4))), *box.stop[1:]))
    samples, fluxes = _sample_images(noise, read, slabs, distance2, core)
    middles = [(slab.start[0] + slab.stop[0] - 1) / 2 for slab in slabs]
    terms = band_terms(middles, len(planes), int(np.clip(np.count_nonzero(fluxes) - 2, 1, STARS.terms)))
    images = np.tensordot(np.linalg.pinv((terms * fluxes).T) * fluxes, samples, 1).astype("float32")
    # A level background is fitted beside a quasar, so that its nebula does not pass for it.
    used = core if keeps_lines else distance <= max(STARS.with_background * fwhm, 1.5)
    (continuum, features), error, reading = _read_spectrum(read, box, images, used, not keeps_lines)
    if not keeps_lines:
        return Star(box.start[1:], images, reading, continuum, features), np.ones(core.shape)
    error *= scatter.local(planes, *place.round().astype(int), size=0)
    kms = noise.sampling.usual_kms
    # Broad lines and the plateaus between bands go. The object's own spectrum gives the first.
    broad = ndimage.median_filter(features, 2 * round(STARS.narrow_kms / kms) + 3, mode="nearest")
    is_free = ~_own_lines((features - broad) / np.where(error > 0, error, np.inf), kms)
    star = Star(box.start[1:], images, reading, continuum + broad * ~is_free, features * is_free)
    before, after = _troughs(noise, scatter.filters, star, is_free, read, box)
    local = (
        np.median(scatter.local(planes[::16, None, None], y, x, size=0), axis=0) / scatter.blank[0][star.sky]
    )
    left = ((local * after / (before + 1e-30)) ** 2 - 1) / np.maximum(local**2 - 1, 1e-6)
    left = np.sqrt(left.clip(STARS.mismatch**2, 1))
    return star, np.where((distance < STARS.own * fwhm) | (before == 0), 1, left)


def _sample_images(
    noise: OpticalNoise, read: ReadBox, slabs: list[Box], distance2: np.ndarray, core: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The star's continuum in each slab, with a sum of 1 over its core; and each one's weight in a fit."""
    images, weights = [], []
    for slab in slabs:
        parts: Any = read(slab)
        _, inverse, knots, _ = parts
        point = moffat(distance2, *map(float, noise.moffat((slab.start[0] + slab.stop[0]) / 2))).mean(0)
        point /= point[core].sum()
        knots = np.where(inverse.any(0), knots, np.nan)
        seen = core & np.isfinite(knots[0])
        fluxes = knots[:, seen].sum(1) / (point[seen].sum() + 1e-30)
        lit = fluxes > 0.5 * max(np.median(fluxes), 0)
        light = first_axis_median(knots[lit] / fluxes[lit, None, None]) if lit.any() else point
        # Light far above the seeing's profile is a neighbour's, or a host's.
        images.append(np.fmin(np.where(np.isnan(light), point, light), STARS.wings * point))
        weights.append(max(np.median(fluxes), 0) * inverse[:, core].mean())
    return np.array(images), np.array(weights) / max(*weights, 1e-30) + 1e-6 * (max(weights) == 0)


def _read_spectrum(
    read: ReadBox, box: Box, images: np.ndarray, used: np.ndarray, has_background: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The continuum and the features that the pixels `used` show, their error, and the pixels' weights."""
    (rows, columns), band = (np.flatnonzero(used.any(axis)) for axis in (1, 0)), box.shape[0]
    inner = Box.of(
        np.add(box.start, (0, rows[0], columns[0])), np.add(box.start, (band, rows[-1] + 1, columns[-1] + 1))
    )
    parts: Any = read(inner)
    (block, inverse, knots, places), own = parts, used[inner.within(box)[1:]]
    interpolate(flat(knots), places, np.float32(1), flat(level := np.zeros_like(block)))
    valid = inverse[:, own] > 0
    shape = band_terms(np.arange(band), band, len(images)).T @ images[:, used] * valid
    taps = shape - has_background * valid * shape.sum(1, keepdims=True) / valid.sum(1, keepdims=True).clip(1)
    power = (taps * shape).sum(1, keepdims=True)
    taps /= np.where(
        power > 0.3 * np.median(power[power > 0] if power.any() else 0), power, np.inf
    )  # else blanks hold the core
    reading = np.zeros(used.shape)
    reading[used] = np.median(taps[taps.any(1)], axis=0) if taps.any() else 0
    error = np.linalg.norm(taps / np.where(valid, inverse[:, own], np.inf), axis=1)
    spectra = [filled((taps * each[:, own]).sum(1), error + (not error.any())) for each in (level, block)]
    return np.array(spectra, "float32"), error, reading


def _own_lines(snr: np.ndarray, kms: float) -> np.ndarray:
    """The planes around whatever stands above a spectrum's own scatter, at the width that suits it best."""
    smooth = np.array(
        [ndimage.gaussian_filter1d(snr, sigma / kms, mode="constant") for sigma in STARS.line_sigmas]
    )
    heights = (MEAN_TROUGH * smooth / (np.maximum(-smooth, 0).mean(1, keepdims=True) + 1e-30)).max(0)
    near = [
        ndimage.maximum_filter1d(heights > least, 2 * round(reach / kms) + 1)
        for least, reach in STARS.own_lines
    ]
    return np.any(near, axis=0)


def _troughs(
    noise: OpticalNoise, filters: SeeingFilters, star: Star, used: np.ndarray, read: ReadBox, box: Box
) -> np.ndarray:
    """The summed negative part of the filtered cube at each pixel, with the star's features and without."""
    troughs, star = np.zeros((2, *box.shape[1:])), replace(star, continuum=0 * star.continuum)
    for slab in box.split((_SLAB, *noise.shape[1:])):
        (block, inverse), planes = read(slab)[:2], np.arange(slab.start[0], slab.stop[0])
        binned = np.empty(slab.coarsen((TYPICAL_PLANES, 1, 1)).shape, "float32")
        for total in troughs:
            bin_weighted(block * inverse, used[planes].astype("float32"), (TYPICAL_PLANES, 1, 1), binned)
            total += np.maximum(-next(filters.apply(binned, planes[::TYPICAL_PLANES])), 0).sum(0)
            star.subtract(block, slab.start)
    return troughs

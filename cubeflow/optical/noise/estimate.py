"""Measure an optical cube's noise, sky residuals, continuum and seeing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box, even
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.smoothing import bin_map
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.scratch import Scratch
from cubeflow.optical.cleaning.sky_residuals import (
    CELL,
    TERMS,
    cell_sums,
    plane_offsets,
    project,
    sky_spectra,
    subtract_sky,
    without_starlight,
)
from cubeflow.optical.cleaning.voxel_errors import blank_spikes, flat, whiten
from cubeflow.optical.noise.flaws import spike_contrast, spikes_in
from cubeflow.optical.noise.model import OpticalNoise, Sampling, Sky, check_seeing
from cubeflow.optical.noise.plane_levels import measure_levels
from cubeflow.optical.noise.scatter import Troughs, measure_troughs, with_scatter
from cubeflow.optical.psf.from_stars import LEAST_SHARE, seeing_from_stars, usual_seeing
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES, SeeingFilters
from cubeflow.optical.tuning import NOISE

_SAME_SEEING = 0.3  # in logs; the scatter is measured as ratios, which so small a change hardly moves
_SLAB = 8  # planes that stay in the cache
_PATCH = (640, 160, 160)  # fixed, so that no result depends on the memory available


def measure_optical_noise(cube: xr.DataArray, geometry: Geometry) -> OpticalNoise:
    """This reads the cube once, and again if its stars show a seeing far from the one assumed."""
    sampling = Sampling.of(geometry)
    if geometry.seeing is not None:
        check_seeing(geometry.seeing, sampling)
    levels = measure_levels(cube, sampling)
    if geometry.seeing is not None:
        return _survey(cube, replace(levels, seeing=geometry.seeing))
    noise = _survey(cube, replace(levels, seeing=usual_seeing(levels), sharpest=LEAST_SHARE))
    (seeing, sharpest, note), middle = seeing_from_stars(noise), np.median(sampling.wavelength)
    if abs(np.log(seeing.fwhm(middle) / noise.seeing.fwhm(middle))) > _SAME_SEEING:
        noise = _survey(cube, replace(levels, seeing=seeing, sharpest=sharpest))
    return replace(noise, seeing=seeing, sharpest=sharpest, notes=(*noise.notes, note))


def _survey(cube: xr.DataArray, noise: OpticalNoise) -> OpticalNoise:
    patch = tuple(map(even, cube.shape, _PATCH, (TYPICAL_PLANES, 1, 1)))
    whole, field = Box.whole(cube.shape), np.nan_to_num(noise.field, nan=1)
    filters, grid, cores = SeeingFilters.of(noise, [1.0]), whole.coarsen(patch).shape, whole.split(patch)
    boxes = [core.grow((0, filters.reach, filters.reach)).clip(whole) for core in cores]
    measure = partial(_patch, noise.sigma, noise.strength, field, filters, spike_contrast(noise), Scratch())
    results = cleaned(cube, noise, "pair", in_slabs=True).map("sky", measure, boxes, cores)
    levels, filled = np.zeros((1 + TERMS, cube.shape[0], *grid[1:]), "float32"), np.zeros(cube.shape[0])
    images = np.zeros((grid[0], 1 + TERMS, *cube.shape[1:]), "float32")
    by_plane, by_pixel = np.zeros((2, -(-cube.shape[0] // TYPICAL_PLANES))), np.zeros((3, *cube.shape[1:]))
    for core, (spectra, maps, counts, _, troughs) in zip(cores, results, strict=True):
        (z, y, x), (segment, row, column) = core.slices, core.coarsen(patch).start
        levels[:, z, row, column], images[segment, :, y, x] = spectra, maps
        filled[z] += counts / field.size
        by_plane[:, core.coarsen((TYPICAL_PLANES, 1, 1)).slices[0]] += troughs.by_plane
        by_pixel[:, y, x] += troughs.by_pixel
    sky, continuum = Sky(patch, levels[0], levels[1:], images[:, 1:]), images[:, 0]
    field = np.where(np.isfinite(continuum).any(0), field, np.nan)
    spikes = np.unique(np.concatenate([spikes for *_, spikes, _ in results]), axis=0)
    noise = replace(noise, sky=sky, continuum=continuum, filled=filled, field=field, spikes=spikes)
    products = np.sum([troughs.products for *_, troughs in results], axis=0)
    return with_scatter(noise, filters, Troughs(by_plane, by_pixel, products))


def _patch(
    sigma: np.ndarray,
    strength: np.ndarray,
    field: np.ndarray,
    filters: SeeingFilters,
    contrast: float,
    scratch: Scratch,
    read: Any,
    box: Box,
    core: Box,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Troughs]:
    """A patch's offsets and sky spectra; continuum and sky maps; valid voxels by plane; spikes; troughs."""
    (block, inverse), (z, y, x), inner = scratch.array(2, *box.shape), box.slices, core.within(box)[1:]
    spikes, counts, sums = [], [], []
    for piece in read(box):
        part, values, errors, running, _ = piece
        spikes.append(blank_spikes(values, errors, contrast) + part.start)
        counts += [np.count_nonzero(plane) for plane in errors[:, *inner] > 0]
        sums.append(cell_sums(values, errors, sigma[part.slices[0]]))
        block[part.within(box)], inverse[part.within(box)] = values, errors
    own, knots = spikes_in(np.concatenate(spikes), core), running.knots
    weights = sigma.min() / sigma[z] * np.greater(counts, 0)
    shares = np.bincount(running.places.round().astype(int), weights**2, len(knots))
    shares = shares.astype("float32")[:, None, None] * (knots != 0)
    with np.errstate(invalid="ignore"):
        continuum = (knots * shares).sum(0) / shares.sum(0)
    spectra, maps = _sky(
        block, inverse, np.concatenate(sums, 1), sigma[z], strength[z], continuum, field[y, x]
    )
    spectra, maps = (spectra * sigma[z]).astype("float32"), (maps * field[y, x]).astype("float32")
    # What the continuum took of the patterns shows between the sky lines, with the opposite sign.
    continuum += np.tensordot(np.median(spectra[1:, strength[z] <= np.median(strength[z])], axis=1), maps, 1)
    for at in range(0, len(block), _SLAB):
        slab = slice(at, at + _SLAB)
        subtract_sky(block, (at, 0, 0), spectra[0, slab].copy(), spectra[1:, slab].copy(), maps)
        whiten(flat(block[slab]), flat(inverse[slab]), np.ones(_SLAB, "float32"), np.float32(np.nan))
    light = continuum / field[y, x] * np.sqrt(np.mean((weights / sigma.min()) ** 2))
    troughs = measure_troughs(filters, block, weights, light, box, core)
    return spectra, np.concatenate([continuum[None], maps])[:, *inner], np.array(counts), own, troughs


def _sky(
    block: np.ndarray,
    inverse: np.ndarray,
    sums: np.ndarray,
    sigma: np.ndarray,
    strength: np.ndarray,
    continuum: np.ndarray,
    field: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets with the patterns' spectra under them, and the patterns' maps, in σ, from `cell_sums`."""
    total, weight = sums.reshape(2, len(block), -1)
    shares = np.isfinite(continuum) / field.astype(float) ** 2 + 1e-30
    light = (bin_map(np.nan_to_num(continuum) * shares, CELL) / bin_map(shares, CELL)).ravel()
    total = without_starlight(total, weight, light)
    offsets = plane_offsets(total, weight, strength)
    scores = (total - offsets[:, None].astype("float32") * weight) / np.sqrt(weight + np.float32(1e-30))
    level = np.nan_to_num(continuum / field / np.median(sigma))
    level = (level - np.median(level)).clip(0)
    faint = (bin_map(level, CELL) < NOISE.bright * CELL**2).ravel() & weight.any(0)
    spectra, weights = sky_spectra(scores[:, faint], strength)
    groups = project(flat(block), flat(inverse), offsets * sigma, weights.reshape(-1, len(block)))
    groups = groups.reshape(*weights.shape[:2], *level.shape)
    maps = np.median(groups, axis=0)
    # A star's features and a galaxy's lines pass into the maps, so there the surroundings stand in.
    power = np.maximum(np.median(maps**2, axis=(1, 2), keepdims=True) - 0.5, 0.02)
    disagreement = ndimage.gaussian_filter(groups, CELL / 2, axes=(2, 3)).var(0).sum(0)
    disagreement /= NOISE.disagreement * np.median(disagreement) + 1e-9
    trust = power / (power + (NOISE.features * level) ** 2) / (1 + disagreement**4) * np.isfinite(continuum)
    total, weight = ndimage.gaussian_filter([maps * trust, trust], 1.5 * CELL, axes=(2, 3))
    return np.vstack([offsets, spectra]), maps * trust + (1 - trust) * total / (weight + 0.01)

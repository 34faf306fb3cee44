"""Measure an optical cube's noise, sky residuals, continuum and seeing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.kernels.sky import CELL, TERMS, cell_sums, plane_offsets, project, sky_spectra
from cubeflow.kernels.smoothing import bin_map
from cubeflow.model.geometry import Geometry
from cubeflow.model.optical import OpticalNoise, Sampling, Sky, check_seeing
from cubeflow.ops.optical.clean import cleaned
from cubeflow.ops.optical.levels import measure_levels
from cubeflow.ops.optical.scatter import measure_scatter
from cubeflow.ops.optical.stars import seeing_from_stars
from cubeflow.tiles.boxes import Box, even
from cubeflow.tiles.graph import Reader

_BRIGHT = 0.4  # in σ of a voxel; spectra with more continuum take no part in finding the sky's
_FEATURES = 0.05  # of the continuum
_DISCORD = 8  # groups of sky lines that disagree this much more than usual hold emission lines
_PATCH = (640, 160, 160)  # fixed, so that no result depends on the memory available


def measure_optical_noise(cube: xr.DataArray, geometry: Geometry) -> OpticalNoise:
    """This reads the cube twice: for the sky and the continuum, and then for the scatter that is left."""
    sampling = Sampling.of(geometry)
    if geometry.seeing is not None:
        check_seeing(geometry.seeing, sampling)
    noise = _measure_sky(cube, measure_levels(cube, sampling))
    notes = ["no variance: measured the noise from the data"] * (noise.scale is None)
    seeing, sharpest = geometry.seeing, 1.0
    if seeing is None:
        seeing, sharpest, note = seeing_from_stars(noise)
        notes.append(note)
    return measure_scatter(cube, replace(noise, seeing=seeing, sharpest=sharpest, notes=tuple(notes)))


def _measure_sky(cube: xr.DataArray, noise: OpticalNoise) -> OpticalNoise:
    patch = tuple(even(size, most) for size, most in zip(cube.shape, _PATCH, strict=True))
    whole, field = Box.whole(cube.shape), np.nan_to_num(noise.field, nan=1)
    cells, grid = [(index, box.clip(whole)) for index, box in whole.cells(patch)], whole.coarsen(patch).shape
    survey = partial(_survey, noise.sigma, noise.strength, field)
    results = cleaned(cube, noise, "survey").map("sky", survey, [box for _, box in cells])
    levels, filled = np.zeros((1 + TERMS, cube.shape[0], *grid[1:]), "float32"), np.zeros(cube.shape[0])
    images = np.zeros((grid[0], 1 + TERMS, *cube.shape[1:]), "float32")
    for ((segment, row, column), box), parts in zip(cells, results, strict=True):
        z, y, x = box.slices
        levels[:, z, row, column], images[segment, :, y, x] = parts[:2]
        filled[z] += parts[2] / field.size
    sky, continuum = Sky(patch, levels[0], levels[1:], images[:, 1:]), images[:, 0]
    field = np.where(np.isfinite(continuum).any(0), field, np.nan)
    return replace(noise, sky=sky, continuum=continuum, filled=filled, field=field)


def _survey(
    sigma: np.ndarray, strength: np.ndarray, field: np.ndarray, read: Reader, box: Box, _: None
) -> tuple[np.ndarray, ...]:
    """A patch's offsets and sky spectra; its continuum and sky maps; and the valid voxels of each plane."""
    parts: Any = read(box)
    (block, inverse, knots, places), (z, y, x) = parts, box.slices
    sigma, strength, counts = sigma[z], strength[z], np.array([np.count_nonzero(plane) for plane in inverse])
    shares = np.bincount(places.round().astype(int), (counts > 0) * (sigma.min() / sigma) ** 2, len(knots))
    shares = shares.astype("float32")[:, None, None] * (knots != 0)
    total, weight = cell_sums(block, inverse, sigma)
    offsets = plane_offsets(total, weight, strength)
    with np.errstate(invalid="ignore"):
        continuum = (knots * shares).sum(0) / shares.sum(0)
        scores = np.nan_to_num((total - offsets[:, None] * weight) / np.sqrt(weight)).astype("float32")
    level = np.nan_to_num((continuum / np.median(sigma)) / field[y, x])
    level = (level - np.median(level)).clip(0)
    faint = (bin_map(level, CELL) < _BRIGHT * CELL**2).ravel() & weight.any(0)
    spectra, weights = sky_spectra(scores[:, faint], strength)
    groups = project(block, inverse, offsets * sigma, weights.reshape(-1, len(block)))
    groups = groups.reshape(*weights.shape[:2], *level.shape)
    maps = np.median(groups, axis=0)
    # A star's features and a galaxy's lines pass into the maps, so there the surroundings stand in.
    power = np.maximum(np.median(maps**2, axis=(1, 2), keepdims=True) - 0.5, 0.02)
    discord = ndimage.gaussian_filter(groups, CELL / 2, axes=(2, 3)).var(0).sum(0)
    discord /= _DISCORD * np.median(discord) + 1e-9
    trust = power / (power + (_FEATURES * level) ** 2) / (1 + discord**4) * np.isfinite(continuum)
    total, weight = ndimage.gaussian_filter([maps * trust, trust], 1.5 * CELL, axes=(2, 3))
    maps = field[y, x] * (maps * trust + (1 - trust) * total / (weight + 0.01))
    # What the continuum took of the patterns shows between the sky lines, with the opposite sign.
    continuum += np.tensordot(
        np.median((spectra * sigma)[:, strength <= np.median(strength)], axis=1), maps, 1
    )
    return np.vstack([offsets, spectra]) * sigma, np.concatenate([continuum[None], maps]), counts

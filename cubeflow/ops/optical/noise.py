"""Measure an optical cube's noise, sky residuals, continuum and seeing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.kernels.sky import (
    TERMS,
    cell_sums,
    plane_offsets,
    project,
    significant_patterns,
    sky_strength,
    sky_terms,
)
from cubeflow.model.geometry import Geometry
from cubeflow.model.optical import OpticalNoise, Sampling, Sky, check_seeing
from cubeflow.ops.optical.clean import cleaned
from cubeflow.ops.optical.levels import measure_levels
from cubeflow.ops.optical.scatter import measure_scatter
from cubeflow.ops.optical.stars import seeing_from_stars
from cubeflow.tiles.boxes import Box, even
from cubeflow.tiles.graph import Reader

_PATCH = (640, 160, 160)  # fixed, so that no result depends on the memory available


def measure_optical_noise(cube: xr.DataArray, geometry: Geometry) -> OpticalNoise:
    """This reads the cube twice: for the sky and the continuum, and then for the scatter that is left."""
    sampling = Sampling.of(geometry)
    if geometry.seeing is not None:
        check_seeing(geometry.seeing, sampling)
    noise = _measure_sky(cube, measure_levels(cube, sampling))
    notes = ["no variance: measured the noise from the data"] * (noise.scale is None)
    if (seeing := geometry.seeing) is None:
        seeing, note = seeing_from_stars(noise)
        notes.append(note)
    return measure_scatter(cube, replace(noise, seeing=seeing, notes=tuple(notes)))


def _measure_sky(cube: xr.DataArray, noise: OpticalNoise) -> OpticalNoise:
    patch = tuple(even(size, most) for size, most in zip(cube.shape, _PATCH, strict=True))
    whole, strength = Box.whole(cube.shape), sky_strength(noise.sigma)
    segments = [box.slices[0] for box in whole.split((patch[0], *cube.shape[1:]))]
    terms = np.concatenate([sky_terms(noise.sigma[z], strength[z]) for z in segments], axis=1)
    cells = [(index, box.clip(whole)) for index, box in whole.cells(patch)]
    survey = partial(_survey, noise.sigma, strength, terms)
    results = cleaned(cube, noise, "survey").map("sky", survey, [box for _, box in cells])
    offsets = np.zeros((cube.shape[0], *whole.coarsen(patch).shape[1:]), "float32")
    maps, filled = np.zeros((len(segments), TERMS, *cube.shape[1:]), "float32"), np.zeros(cube.shape[0])
    continuum = np.zeros((len(segments), *cube.shape[1:]), "float32")
    for ((segment, row, column), box), (levels, patterns, image, counts) in zip(cells, results, strict=True):
        planes, y, x = box.slices
        offsets[planes, row, column], continuum[segment, y, x] = levels, image
        maps[segment, :, y, x] = patterns * np.nan_to_num(noise.field[y, x])
        filled[planes] += counts / noise.field.size
    model = Sky(patch, offsets, (terms[:TERMS] * noise.sigma).astype("float32"), maps)
    field = np.where(np.isfinite(continuum).any(0), np.nan_to_num(noise.field, nan=1), np.nan)
    return replace(noise, sky=model, continuum=continuum, filled=filled, field=field)


def _survey(
    sigma: np.ndarray, strength: np.ndarray, terms: np.ndarray, read: Reader, box: Box, _: None
) -> tuple[np.ndarray, ...]:
    """A patch's offsets, its sky patterns, its mean continuum, and the valid voxels of each plane."""
    parts: Any = read(box)
    (block, inverse, knots, places), planes = parts, box.slices[0]
    total, weight = cell_sums(block, inverse, sigma[planes])
    offsets = sigma[planes] * plane_offsets(total, weight, strength[planes])
    maps = project(block, inverse, offsets, np.ascontiguousarray(terms[:, planes]))
    counts = np.array([np.count_nonzero(plane) for plane in inverse])
    weights = np.bincount(
        places.round().astype(int), (counts > 0) * (sigma.min() / sigma[planes]) ** 2, len(knots)
    )
    weights = weights.astype("float32")[:, None, None] * (knots != 0)
    with np.errstate(invalid="ignore"):
        return offsets, significant_patterns(maps), (knots * weights).sum(0) / weights.sum(0), counts

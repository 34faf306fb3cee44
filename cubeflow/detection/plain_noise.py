"""Refuse a cube whose voxels are no longer noise plus signal: one that was masked, clipped or denoised.

Reliabilities, errors and the zero level all come from the noise. Where an edit has chosen voxels by their
values, or has taken the noise away, a search would give wrong fluxes and be sure of them.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from cubeflow.core.boxes import Box
from cubeflow.core.cube import cards_of
from cubeflow.core.errors import InputError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median
from cubeflow.detection.bad_voxels import without_constant_planes
from cubeflow.engine.graph import ReadBox, Voxels

_BLOCK, _BLOCKS = (64, 64, 64), 2  # the sample: this many blocks along each axis
_MOST_VALUES = 2**20  # that are kept of a cube, however many blocks are read
_FEWEST = 4000  # values, below which a distribution's tail cannot be told
_FAR = 8  # voxels, across which even denoised data change
# Each limit lies between what noise can give and what the edit does.
_SHARPEST_TAIL, _SHARPEST_END = 0.4, 0.12  # of the width that Gaussian noise gives those parts
_SMOOTHEST = 0.08
_KEPT, _FILLED, _NEGATIVE, _RAGGED = 0.75, 0.9, 0.48, 0.02  # shares of the voxels: see `_masked`


class _Sample(NamedTuple):
    """What a block shows."""

    counts: np.ndarray  # of voxels, as `_masked` takes them
    values: np.ndarray
    scatter: np.ndarray  # of each channel, from its differences with its neighbours
    roughness: np.ndarray  # that, over the scatter from channels far apart; about 1 for noise
    sky_roughness: np.ndarray  # likewise along the rows


def check_plain_noise(cube: xr.DataArray) -> None:
    """Raise, with the likely cause, unless a sample of the cube could be noise with signal added."""
    whole = Box.whole(cube.shape)
    sample = _read(cube, _spread_blocks(whole))
    if len(sample.values) < _FEWEST and sample.counts[0] < whole.size:  # the data lie elsewhere
        sample = _read(cube, whole.split((_BLOCK[0], 512, 512)))
    cause = "the cube was denoised" if cube.attrs.get("denoised") or "CFDENOIS=" in cards_of(cube) else ""
    if cause := cause or _masked(sample.counts) or _clipped(sample) or _denoised(sample):
        raise InputError(
            f"{cause}, so its noise cannot be measured: search the unmasked cube, as it was before that "
            "step. `measure` sums a flux through a mask, and --method lisa denoises by itself"
        )


def _spread_blocks(whole: Box) -> list[Box]:
    starts = [
        np.unique(
            np.clip((np.arange(_BLOCKS) + 1) * size // (_BLOCKS + 1) - side // 2, 0, None) // side * side
        )
        if size > _BLOCKS * side
        else np.arange(0, size, side)
        for size, side in zip(whole.shape, _BLOCK, strict=True)
    ]
    return [Box.of(start, np.add(start, _BLOCK)).clip(whole) for start in itertools.product(*starts)]


def _read(cube: xr.DataArray, boxes: list[Box]) -> _Sample:
    voxels, sample = Voxels.of(cube.data), partial(_block_sample, Geometry.of(cube).quantised)
    most = [max(_MOST_VALUES // len(boxes), 16)] * len(boxes)
    counts, *rest = zip(*voxels.map("sample", sample, boxes, most), strict=True)
    return _Sample(np.sum(counts, 0), *map(np.concatenate, rest))


def _block_sample(zero_is_data: bool, read: ReadBox, box: Box, most: int) -> _Sample:
    block = without_constant_planes(read(box).astype("float32", copy=False))
    block[~np.isfinite(block) | ((block == 0) & (not zero_is_data))] = np.nan
    is_constant = (np.fmax.reduce(block) == np.fmin.reduce(block)) & (np.isfinite(block).sum(0) > 2)
    block[:, is_constant] = np.nan  # a fill value
    has_data = np.isfinite(block)
    values = block[has_data]
    crossed = has_data.any(0).sum() * has_data.any((1, 2)).sum()
    edges = min(np.diff(has_data, axis=axis).sum() for axis in range(3))
    counts = np.array([block.size, crossed, len(values), (values < 0).sum(), edges])
    spectra, rows = block[:, has_data.any(0)], block.T[:, has_data.any(2).T]
    spectra, rows = (each[:, :: 1 + each.size // most] for each in (spectra, rows))
    scatter, kept = _scatter(spectra, 1), values[:: 1 + len(values) // most]
    return _Sample(counts, kept, scatter[np.isfinite(scatter)], _roughness(spectra), _roughness(rows))


def _roughness(lines: np.ndarray) -> np.ndarray:
    near, far = _scatter(lines, 1), _scatter(lines, _FAR)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = near[_FAR - 1 :][: len(far)] / far
    return ratios[np.isfinite(ratios)]


def _scatter(spectra: np.ndarray, lag: int) -> np.ndarray:
    """The σ of each channel, from second differences, which leave out the continuum and its slope."""
    if len(spectra) <= 2 * lag or not spectra.size:
        return np.zeros(0)
    bends = spectra[: -2 * lag] - 2 * spectra[lag:-lag] + spectra[2 * lag :]
    return MAD_TO_SIGMA / np.sqrt(6) * first_axis_median(abs(bends).T)


def _masked(counts: np.ndarray) -> str:
    """Flags blank whole channels, spectra or scans, or a few voxels. These edits choose voxels by value."""
    # `crossed` lie in a pixel and a channel that have data. `edges` lie beside a blank, along every axis.
    read, crossed, valid, negative, edges = counts
    if valid < min(_KEPT * read, _FILLED * crossed) and negative < _NEGATIVE * valid:
        return "the cube is blank or zero except where it is bright, as after masking, clipping or denoising"
    if valid < _KEPT * crossed and edges > _RAGGED * valid:
        return "blanks or zeros are scattered all through the cube, as after a threshold or a mask"
    return ""


def _clipped(sample: _Sample) -> str:
    """Adding any signal to Gaussian noise only moves its quantiles apart, so no tail can be sharper."""
    if len(values := np.sort(sample.values)) < _FEWEST or not len(sample.scatter):
        return ""
    step = np.median(np.diff(levels)) if len(levels := np.unique(values)) > 1 else np.inf  # of integers
    quietest = np.quantile(sample.scatter, 0.1)
    for end, tail in (("negative", values), ("positive", -values[::-1])):
        inner = tail[tail > tail[0]]
        if len(inner) and inner[0] - tail[0] > quietest + step:  # a fill value stands apart from the data
            tail = inner
        for shares, least in (
            ([0.002, 0.05], _SHARPEST_TAIL),
            (np.array([1, 100]) / len(values), _SHARPEST_END),
        ):
            if np.ptp(np.quantile(tail, shares)) + step < least * quietest * np.ptp(special.ndtri(shares)):
                return f"the cube's {end} tail is cut off, as after clipping or taking an absolute value"
    return ""


def _denoised(sample: _Sample) -> str:
    """Bright emission makes its own channels smooth, so there the roughest tenth decides."""
    spectral, sky = sample.roughness, sample.sky_roughness
    if (
        min(len(spectral), len(sky)) >= 2 * _FAR
        and max(np.quantile(spectral, 0.9), np.median(sky)) < _SMOOTHEST
    ):
        return "the cube is smooth both on the sky and along its spectra, as after denoising"
    return ""

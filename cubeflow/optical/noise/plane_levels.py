"""The noise of an optical cube by plane and over the field, before its continuum is known."""

from functools import partial

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import variance_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.numerics.robust import APART, MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import smooth_map
from cubeflow.detection.fill_value import fill_value
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.io.variance import (
    MISTAKEN,
    PlaneNoise,
    filled,
    flagged,
    plane_noise,
    raised,
    stacked,
)
from cubeflow.optical.cleaning.sky_residuals import sky_strength
from cubeflow.optical.noise.flaws import fading_planes, without_flaws
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.tuning import NOISE

_PATCH = 160


def measure_levels(cube: xr.DataArray, sampling: Sampling) -> OpticalNoise:
    """From the cube's variance, scaled to its data, or from differences between voxels if it has none."""
    data, stated = Voxels.of(cube.data), variance_of(cube)
    data = without_flaws(data, fill := fill_value(data))
    notes = [] if fill is None else [f"took the value {fill:g}, which fills whole spectra, for blank"]
    variance = [] if stated is None else [Voxels.of(stated.data)]
    planes, power, pivot = plane_noise(data, *variance), 1.0, 1.0
    if variance and not planes.is_informative:
        variance, planes = [], plane_noise(data)
    _check(planes)
    if (
        dead := fading_planes(planes.stated * (planes.along_rows > 0 if variance else planes.along_rows))
    ) is not None:
        data = without_flaws(data, None, dead=dead)
        planes = plane_noise(data, *variance)
    if (lost := 1 - planes.valid.sum() / planes.given.sum()) > NOISE.most_lost:
        notes.append(f"left out {lost:.0%} of the data, whose variance is zero, negative or not finite")
    if not variance:
        notes.append("no variance: measured the noise from the data")
    elif (power := planes.power()) != 1:
        notes.append(f"the scatter of the data shows that the variance holds {MISTAKEN[power]}: read it so")
        pivot = float(np.median(filled(planes.stated))) ** 2
        variance = [raised(variance[0], power, pivot)]
        planes = plane_noise(data, *variance)
    scale = planes.scales() if variance else None
    sigma = planes.own_scales() if scale is None else filled(scale * planes.stated)
    field = _by_pixel(stacked(data, *variance), sigma if scale is None else sigma / scale, bool(variance))
    strength = sky_strength(sigma, filled(planes.level, planes.samples))
    return OpticalNoise(
        cube.shape, sampling, sigma, field, strength, scale, power, pivot, fill, notes=tuple(notes), dead=dead
    )


def _check(planes: PlaneNoise) -> None:
    if not (planes.along_rows > 0).any():
        raise CubeflowError("the cube shows no noise: it is blank, constant, masked or under 5 pixels wide")
    # A bright galaxy leaves no negative voxels either, but then its spectra are unbroken.
    if planes.negative.sum() < 0.01 * planes.valid.sum() < 0.1 * planes.ends.sum():
        raise CubeflowError(
            "the cube is blank or zero wherever it would be negative, so its noise cannot be measured: "
            "use the unmasked cube"
        )


def _by_pixel(voxels: Voxels, sigma: np.ndarray, has_variance: bool) -> np.ndarray:
    planes, rows, columns = voxels.shape
    length = min(2 if has_variance else 16, planes // 2)
    starts = np.linspace(0, planes - length, min(planes // length, 32)).round().astype(int)
    patches = Box.whole(voxels.shape).split((planes, even(rows, _PATCH), even(columns, _PATCH)))
    levels = np.empty((2, 2, rows, columns))
    for patch, part in zip(
        patches, voxels.map("noise", partial(_pixel_levels, starts, length, sigma), patches), strict=True
    ):
        levels[:, :, *patch.slices[1:]] = part
    squares, counts = np.nan_to_num(levels)
    if has_variance:
        with np.errstate(invalid="ignore"):
            field = np.sqrt((squares * counts).sum(0) / counts.sum(0))
        return np.where(field > NOISE.padding * np.median(field[field > 0]), field, np.nan)
    return np.where(counts.any(0), np.sqrt(smooth_map(squares * counts, counts)), np.nan)


def _pixel_levels(
    starts: np.ndarray, length: int, sigma: np.ndarray, read: ReadBox, box: Box, _: None
) -> np.ndarray:
    """The squared relative noise of each pixel and the samples behind it, for two halves of the planes."""
    samples = []
    for start in starts:
        block = flagged(read(Box.of((start, *box.start[1:]), (start + length, *box.stop[1:]))))
        unit = sigma[start : start + length, None, None]
        if len(block) == 2:
            samples.append(block[1] / unit**2)
            continue
        steps = (block[0, APART:] - block[0, :-APART]) / np.hypot(unit[APART:], unit[:-APART])
        steps -= first_axis_median(steps[:, ::3, ::3].reshape(len(steps), -1).T)[:, None, None]  # the sky's
        samples.append((MAD_TO_SIGMA * steps) ** 2)
    halves = [np.concatenate(samples[half::2], dtype="float32") for half in (0, 1)]
    return np.array(
        [[first_axis_median(half) for half in halves], [np.isfinite(half).sum(0) for half in halves]]
    )

"""Search an optical cube, and its negative, for emission lines."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import as_cube
from cubeflow.detection.scan import scan
from cubeflow.engine.tiling import check_tile, plan_tile, total_threads
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.scratch import Scratch
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.judge import Peaks, examine, peak_table
from cubeflow.optical.matched.line_bank import LineBank
from cubeflow.optical.matched.rating import PLANE_REACH, SKY_REACH, strongest_boxcar, weigh_templates
from cubeflow.optical.matched.windows import Window, filtered_windows
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import LINE_SIZES
from cubeflow.optical.tuning import SEARCH

_BYTES_PER_VOXEL = 4 * len(LINE_SIZES) + 1  # a task takes a quarter more, for the unfiltered voxels
_JOINED = 4  # tiles along the band in one task, at most


def find_lines(cube: Any, noise: OpticalNoise, *, threshold: float = 4.3, tile: Any = None) -> Table:
    """Find the emission lines of an optical cube, each on its own. This reads the cube once, after its stars.

    Templates are 1 to 2 seeing discs across, and plain, skewed like Lyα, or double like [OII].

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
    threshold : float
        The least signal-to-noise ratio to list.
    tile : (z, y, x), optional

    Returns
    -------
    astropy.table.Table
        One row for each positive peak, strongest first: `x y z`, `snr`, the templates' mean `size` (FWHM
        in pixels), and `reliability`, which the negative peaks calibrate.
    """
    cube = as_cube(cube)
    noise = without_stars(cube, noise)
    voxels = cleaned(cube, noise, "weighted", in_slabs=True)
    bank, whole = LineBank.of(noise, threshold), Box.whole(noise.shape)
    before, after = bank.halo
    if tile is None:
        halo = (np.add(after, voxels.reader.halo) // (2, 1, 1)).tolist()
        planes, *sky = plan_tile(noise.shape, halo, _BYTES_PER_VOXEL)
        # Planes pass through a window, so a longer tile takes little more memory, and shares its halo.
        count = len(whole.split((planes, *sky))) // (2 * total_threads())
        longest = planes * (1 if voxels.is_foreign else min(max(count, 1), _JOINED))
        tile = even(noise.shape[0], longest), *sky
    cores = whole.split(check_tile(tile))
    boxes = [Box.of(np.subtract(core.start, before), np.add(core.stop, after)).clip(whole) for core in cores]
    results = voxels.map("search", partial(_search, bank, Scratch()), boxes, cores)
    troughs = np.zeros((len(LINE_SIZES), len(bank.widths), noise.shape[0], 2))
    for core, (_, sums) in zip(cores, results, strict=True):
        troughs[:, :, core.slices[0]] += sums
    return peak_table(Peaks(*_joined(columns for columns, _ in results)), troughs, bank, noise)


def _joined(tables: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*tables, strict=True)]


def _search(
    bank: LineBank, scratch: Scratch, read: Any, box: Box, core: Box
) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns of a core's `Peaks`, and `scan`'s sums of the negative values."""
    windows = filtered_windows(bank, scratch, read(box), box, core)
    found = [_search_window(bank, window) for window in windows]
    return _joined(peaks for peaks, _ in found), np.concatenate([sums for _, sums in found], axis=2)


def _search_window(bank: LineBank, window: Window) -> tuple[Peaks, np.ndarray]:
    box, core, block, cubes = window
    planes, origin = box.slices[0], np.array(box.start)
    gains = (bank.gains[None, :, planes] / bank.scatter.sigma[:, None, planes]).astype("float32", order="C")
    seeds, heights, troughs, least = [], [], [], bank.threshold - SEARCH.boxcar_loss
    for size, cube in enumerate(cubes):
        rows, sums = scan(
            cube,
            np.arange(len(cube)),
            np.array(core) - origin,
            origin,
            bank.widths,
            bank.strides,
            gains[size],
            least,
        )
        first, y, x, width, height = rows.T[:5]
        places = np.column_stack([first + bank.widths[width.astype(int)] // 2, y, x]).astype(int)
        scatter = bank.scatter.local(*(places + origin).T, size=size)
        snr = height / scatter
        # Beside a bright continuum, a larger template may be stronger for its features alone.
        best = strongest_boxcar(cubes, places, height, origin[0], bank.widths, bank.strides, gains)
        kept = (abs(snr) > least) & (best | (scatter > 1.3))
        seeds.append(np.column_stack([places, np.sign(snr).astype(int)])[kept])
        heights.append(abs(snr)[kept])
        troughs.append(sums)
    order = np.argsort(-np.concatenate(heights))
    found, first = np.unique(np.concatenate(seeds)[order], axis=0, return_index=True)
    (*voxel, sign), around = found.T, np.arange(-SKY_REACH, SKY_REACH + 1)
    z, y, x = (voxel + origin[:, None])[..., None, None]
    y = np.clip(y + around[:, None], 0, bank.scatter.blank.shape[1] - 1)
    x = np.clip(x + around, 0, bank.scatter.blank.shape[2] - 1)
    # A place gains nothing by lying further than its seed from a bright continuum.
    local = bank.scatter.local(z, y, x)
    local = np.maximum(local, local[..., SKY_REACH, SKY_REACH, None, None]) * bank.scatter.sigma[:, z]
    local = np.moveaxis(1 / local, 0, 1).astype("float32", order="C")
    taps = np.ascontiguousarray(bank.taps[:, planes])
    evidence, *offset, size, reach = weigh_templates(cubes, found, taps, bank.reaches, bank.priors, local).T
    snr, boxcar = np.sqrt(2 * evidence.clip(0)), np.concatenate(heights)[order[first]]
    # Evidence that lies at the rim of the places, or that the seed lacks, may be a stronger neighbour's.
    inside = (abs(np.transpose(offset)) < (PLANE_REACH - 0.4, SKY_REACH - 0.3, SKY_REACH - 0.3)).all(1)
    snr = np.where(snr > np.where(inside, 1.5, 1.1) * boxcar, boxcar - SEARCH.boxcar_loss, snr)
    # Rounding makes a place the same whatever the origin that it is counted from.
    place = (voxel + np.round(np.array(offset) * 1024) / 1024 + 2**-12).T
    peaks = Peaks(place, sign * snr, size, reach, place).take(snr > bank.threshold)
    return examine(bank, block, cubes, gains, origin, peaks), np.array(troughs)

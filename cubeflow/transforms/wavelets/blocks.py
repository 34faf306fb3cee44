"""The 2D-1D wavelet transform of a block, its noise, and the denoiser.

The starlet on the sky commutes with the 9/7 transform along the spectrum. So the block is lifted once, and
the starlet scales of each coefficient plane are made and used while that plane is in cache.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.transforms.wavelets.lifting import lift, planes_behind, unlift
from cubeflow.transforms.wavelets.starlet import new_stack, smooth_planes
from cubeflow.transforms.wavelets.thresholds import threshold_planes

_BLANK = 2  # as a flag, beside 0 for data and 1 for an exact zero


def transform_block(
    block: np.ndarray, scale: int, scales: int, levels: int, gains: np.ndarray, origin: tuple[int, ...]
) -> np.ndarray:
    """One sky scale, from 0 to `scales`, of every coefficient plane."""
    _zero_blanks(block)
    lift(block, levels)
    stack = new_stack(block, min(scale + 1, scales))
    for plane, gain in zip(block, gains[origin[0] :], strict=False):
        smooth_planes(plane, 0, len(plane), stack)
        plane[:] = gain * (stack[scale] - stack[scale + 1])
    return block


def restore_block(
    block: np.ndarray, blank: np.ndarray, levels: int, gains: np.ndarray, origin: tuple[int, ...]
) -> np.ndarray:
    """The voxels, from coefficients that were summed over the sky scales."""
    block /= gains[origin[0] : origin[0] + len(block), None, None]
    unlift(block, levels)
    block[blank != 0] = np.nan
    return block


def sample_block(block: np.ndarray, scales: int, levels: int, grid: tuple[slice, ...]) -> np.ndarray:
    """The magnitudes of the lifted coefficients on a (z, y, x) grid, as (plane, scale, sample).

    The step along y is a power of two. A coefficient that is centred on a blank or zero voxel is NaN.
    """
    flagged = _zero_blanks(block)[grid] != 0
    lift(block, levels)
    stack, sky = new_stack(block, scales), (slice(None), *grid[1:])
    samples = np.empty((len(flagged), scales + 1, *flagged.shape[1:]), "float32")
    for plane, sample in zip(block[grid[0]], samples, strict=True):
        smooth_planes(plane, grid[1].start, grid[1].stop, stack, grid[1].step)
        np.subtract(stack[:-1][sky], stack[1:][sky], out=sample)
    np.abs(samples, out=samples)
    if flagged.any():
        np.copyto(samples, np.nan, where=flagged[:, None])
    return samples.reshape(len(samples), scales + 1, -1)


@jit
def _flag_voxels(planes: np.ndarray, flags: np.ndarray) -> None:
    for z in range(len(planes)):
        values, marks, flagged = planes[z], flags[z], False
        for i in range(len(values)):
            flagged |= (values[i] == 0) | (not abs(values[i]) < np.inf)
        for i in range(len(values) if flagged else 0):  # flags that are never written take no memory
            finite = abs(values[i]) < np.inf
            marks[i] = np.uint8(values[i] == 0) if finite else np.uint8(_BLANK)
            values[i] = values[i] if finite else np.float32(0)


def _zero_blanks(block: np.ndarray) -> np.ndarray:
    """Replace NaN and infinity by zero, and give each voxel's flag."""
    flags = np.zeros(block.shape, "uint8")
    _flag_voxels(block.reshape(len(block), -1), flags.reshape(len(block), -1))
    return flags


@jit
def _copy_core(
    block: np.ndarray, start: tuple[int, ...], flags: np.ndarray, floor: np.float32, out: np.ndarray
) -> None:
    """Copy the core that begins at `start`, no lower than `floor`, with its zeros and blanks put back.

    `out` may be the start of the block's own memory: no row is written before it has been read.
    """
    row = np.empty(out.shape[2], np.float32)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            for i in range(np.uint64(len(row))):
                at = start[0] + k, start[1] + j, np.uint64(start[2]) + i
                value, flag = max(block[at], floor), flags[at]
                row[i] = (np.float32(np.nan) if flag == _BLANK else np.float32(0)) if flag else value
            for i in range(len(row)):
                out[k, j, i] = row[i]


def denoise_block(
    block: np.ndarray,
    limits: np.ndarray,
    levels: int,
    hard: bool,
    positive: bool,
    iterations: int,
    core: tuple[slice, ...],
) -> np.ndarray:
    """The denoised core of a block, with `limits[plane, scale]` on its lifted coefficients."""
    flags = _zero_blanks(block)
    lift(block, levels)
    planes = planes_behind(len(block), levels, core[0])
    threshold_planes(block, flags, planes, limits, hard, iterations, core[1])
    unlift(block, levels, core[1])
    start, kept = tuple(part.start for part in core), block[core]
    # The result takes the block's place, unless a small one would then keep much memory alive.
    memory = block.reshape(-1) if 3 * kept.size > block.size else np.empty(kept.size, "float32")
    out = memory[: kept.size].reshape(kept.shape)
    _copy_core(block, start, flags, np.float32(0 if positive else -np.inf), out)
    return out

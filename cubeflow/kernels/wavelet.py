"""The 2D-1D wavelet transform of a block, its noise, and the denoiser.

The starlet on the sky commutes with the 9/7 transform along the spectrum. So the block is lifted once, and
the starlet scales of each coefficient plane are made and used while that plane is in cache.
"""

import numpy as np

from cubeflow.kernels.jit import jit
from cubeflow.kernels.lifting import lift, planes_behind, unlift, zero_blanks
from cubeflow.kernels.starlet import new_stack, smooth_planes, threshold_planes

_BLANK = 2  # as a flag, beside 0 for data and 1 for an exact zero


def transform_block(
    block: np.ndarray, scale: int, scales: int, levels: int, gains: np.ndarray, origin: tuple[int, ...]
) -> np.ndarray:
    """One sky scale, from 0 to `scales`, of every coefficient plane."""
    zero_blanks(block)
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
    """The sizes of the lifted coefficients on a (z, y, x) grid, as (plane, scale, sample).

    A coefficient that is centred on a blank or zero voxel is NaN.
    """
    zero_blanks(block)
    flagged = block[grid] == 0
    lift(block, levels)
    stack, sky = new_stack(block, scales), (slice(None), *grid[1:])
    samples = np.empty((len(flagged), scales + 1, *flagged.shape[1:]), "float32")
    for plane, sample in zip(block[grid[0]], samples, strict=True):
        smooth_planes(plane, grid[1].start, grid[1].stop, stack)
        np.subtract(stack[:-1][sky], stack[1:][sky], out=sample)
    np.abs(samples, out=samples)
    if flagged.any():
        np.copyto(samples, np.nan, where=flagged[:, None])
    return samples.reshape(len(samples), scales + 1, -1)


@jit
def _flag(block: np.ndarray, start: tuple[int, ...], flags: np.ndarray) -> None:
    """Record the zeros and blanks of the core that begins at `start`, and zero all the blanks."""
    left = np.uint64(start[2])
    for z in range(len(block)):
        at = z - start[0]
        for y in range(flags.shape[1] if 0 <= at < len(flags) else 0):
            for x in range(np.uint64(flags.shape[2])):
                value = block[z, start[1] + y, left + x]
                flags[at, y, x] = np.uint8(value == 0) + np.uint8(_BLANK) * np.uint8(not abs(value) < np.inf)
        zero_blanks(block[z])


@jit
def _unflag(
    block: np.ndarray, start: tuple[int, ...], flags: np.ndarray, floor: np.float32, out: np.ndarray
) -> None:
    """Copy the core, no lower than `floor`, with its zeros and blanks put back."""
    left = np.uint64(start[2])
    for z in range(flags.shape[0]):
        for y in range(flags.shape[1]):
            for x in range(np.uint64(flags.shape[2])):
                value = max(block[start[0] + z, start[1] + y, left + x], floor)
                flagged = np.float32(np.nan) if flags[z, y, x] == _BLANK else np.float32(0)
                out[z, y, x] = flagged if flags[z, y, x] else value


def denoise_block(
    block: np.ndarray,
    limits: np.ndarray,
    levels: int,
    hard: bool,
    positive: bool,
    iterations: int,
    core: tuple[slice, ...],
) -> np.ndarray:
    """The denoised core of a block, which is overwritten, with `limits[plane, scale]` on its lifted coefficients."""
    start, flags = tuple(part.start for part in core), np.empty(block[core].shape, "uint8")
    _flag(block, start, flags)
    lift(block, levels)
    threshold_planes(block, planes_behind(len(block), levels, core[0]), limits, hard, iterations, core[1])
    unlift(block, levels, core[1])
    out = np.empty(flags.shape, "float32")
    _unflag(block, start, flags, np.float32(0 if positive else -np.inf), out)
    return out

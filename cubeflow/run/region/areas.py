"""Any set of voxels as boxes: an array (n, 2, 3) of each box's first (z, y, x), and its last plus one."""

from collections.abc import Callable, Sequence

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, Z, to_runs
from cubeflow.core.numerics.jit import jit

NOWHERE = np.zeros((0, 2, 3), int)
Inside = Callable[[np.ndarray, np.ndarray], np.ndarray]  # whether each pixel (x, y) lies in a shape
_STRIP_PIXELS = 2**20


def boxes_of(runs: np.ndarray, channels: Sequence[int] | None = None) -> np.ndarray:
    """A box for each run, in the run's own channel or from the first of `channels` to before the second."""
    boxes = np.stack([runs[:, [Z, Y, LEFT]], runs[:, [Z, Y, RIGHT]] + [1, 1, 0]], axis=1).astype(int)
    if channels is not None:
        boxes[..., 0] = channels
    return boxes


def boxes_where(inside: Inside, box: Box) -> np.ndarray:
    """The part of a box whose pixels lie in a shape on the sky."""
    boxes = [NOWHERE]
    for strip in (
        box.pieces((box.shape[0], _STRIP_PIXELS // box.shape[2] + 1, box.shape[2])) if box.size else ()
    ):
        y, x = np.mgrid[strip.slices[1:]]
        boxes.append(boxes_of(to_runs(inside(x, y)[None], strip.start), (box.start[0], box.stop[0])))
    return np.concatenate(boxes)


def circles(x: np.ndarray, y: np.ndarray, radii: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The pixels within these radii of the pixels nearest to (x, y), in every channel."""
    x, y = np.floor(x + 0.5), np.floor(y + 0.5)
    first, last = np.maximum(np.ceil(y - radii), 0), np.minimum(np.floor(y + radii), shape[1] - 1)
    rows = np.nan_to_num(last - first + 1).clip(0).astype(int) * np.isfinite(x)
    circle = np.repeat(np.arange(len(x)), rows)
    row = first[circle] + np.arange(rows.sum()) - (np.cumsum(rows) - rows)[circle]
    half = np.floor(np.sqrt(np.maximum(radii[circle] ** 2 - (row - y[circle]) ** 2, 0)))
    runs = np.column_stack([0 * row, row, x[circle] - half, x[circle] + half + 1])
    return clipped(boxes_of(runs, (0, shape[0])), Box.whole(shape))


def clipped(boxes: np.ndarray, outer: Box) -> np.ndarray:
    """Their parts within a box."""
    boxes = np.clip(boxes, *outer)
    return boxes[(boxes[:, 1] > boxes[:, 0]).all(1)]


def gaps(boxes: np.ndarray, outer: Box) -> np.ndarray:
    """The pixels of `outer` that no box covers in any channel."""
    covered = np.zeros((1, *outer.shape[1:]), "float32")
    blank(covered, (0, *outer.start[1:]), boxes * [0, 1, 1] + [[0, 0, 0], [1, 0, 0]])
    return boxes_of(to_runs(covered == 0, outer.start), (outer.start[0], outer.stop[0]))


@jit
def blank(block: np.ndarray, origin: tuple[int, int, int], boxes: np.ndarray) -> np.ndarray:
    """Set the voxels of the boxes to NaN, in a block at `origin`."""
    z, y, x = origin
    for n in range(len(boxes)):
        top, right = boxes[n, 1, 1] - y, boxes[n, 1, 2] - x
        bottom, left = max(boxes[n, 0, 1] - y, 0), max(boxes[n, 0, 2] - x, 0)
        if bottom < min(top, block.shape[1]) and left < min(right, block.shape[2]):  # most lie elsewhere
            block[max(boxes[n, 0, 0] - z, 0) : max(boxes[n, 1, 0] - z, 0), bottom:top, left:right] = np.nan
    return block

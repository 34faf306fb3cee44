"""Choose tile shapes from the memory available."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import dask
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.errors import CubeflowError
from cubeflow.engine._dask import memory_limit
from cubeflow.engine.execute import current_client

MOST_BYTES = 400 * 2**20  # halos are cheap by this size, and larger tiles only use more memory
_LEAST_BYTES = 100 * 2**20
_last_seen: WeakKeyDictionary[Any, list[tuple[int, int]]] = WeakKeyDictionary()


def task_bytes() -> int:
    """The memory that one task may use: a third of a thread's share, or Dask's `cubeflow.task-memory`."""
    if chosen := dask.config.get("cubeflow.task-memory", None):
        return int(parse_bytes(chosen))
    return int(min([MOST_BYTES, *(memory / threads / 3 for memory, threads in _workers() if memory)]))


def cached_file_bytes() -> int:
    """The largest file that the system is trusted to keep in memory: half of it, or `cubeflow.copy-above`."""
    return int(parse_bytes(dask.config.get("cubeflow.copy-above", memory_limit() // 2)))


def worker_threads() -> int:
    """The threads of the largest worker, or of this process."""
    return max((threads for _, threads in _workers()), default=1)


def total_threads() -> int:
    """Of all workers, or of this process."""
    return max(sum(threads for _, threads in _workers()), 1)


def _workers() -> list[tuple[int, int]]:
    """The memory limit, or 0 for none, and the threads of each worker, or of this process."""
    if (client := current_client()) is None:
        return [(memory_limit(), dask.config.get("num_workers", None) or CPU_COUNT)]
    if workers := client.scheduler_info(n_workers=-1)["workers"].values():
        _last_seen[client] = [(each["memory_limit"], each["nthreads"]) for each in workers]
    return _last_seen.get(client, [])  # a cluster that adapts may have none between two stages


def plan_tile(
    shape: Sequence[int],
    halo: Sequence[int] = (0, 0, 0),
    bytes_per_voxel: float = 16,
    multiple: Any = (1, 1, 1),
) -> Triple:
    """The tile that fits `task_bytes` with its halo and reads the fewest voxels twice."""
    # A nominal halo, largest along x, keeps rows long and tiles compact where there is no real one.
    axes = [_cuts(*axis) for axis in zip(shape, halo, (2, 8, 24), multiple, strict=True)]
    held, read, count = (math.prod(np.ix_(*(axis[row] for axis in axes))) for row in (1, 2, 3))
    threads = 2 ** np.floor(np.log2(np.minimum(count, 8)))
    read = read * np.ceil(count / threads) * threads / count  # all wait for the last tile
    thread_share = max(math.prod(shape) / total_threads(), _LEAST_BYTES / bytes_per_voxel)  # no thread idles
    fits = held <= max(min(task_bytes() / bytes_per_voxel, thread_share), np.min(held))
    best = np.unravel_index(np.argmin(np.where(fits, read, np.inf)), np.shape(read))
    return tuple(int(axis[0, at]) for axis, at in zip(axes, best, strict=True))


def _cuts(size: int, halo: int, nominal: int, multiple: int) -> np.ndarray:
    """For each way to cut an axis: the step, the most that a tile holds, what all read, and their number."""
    least = min(max(multiple, halo // 2), size)
    limits = np.geomspace(size + multiple - 1, least, 2 + int(8 * math.log(size / least)))
    steps = np.unique([even(size, round(limit), multiple) for limit in limits])
    cuts = -(-size // steps) - 1
    held = np.minimum(steps + halo * np.minimum(cuts, 2), size)
    return np.array([steps, held, size + cuts * (2 * halo + nominal), cuts + 1], float)


def coarse_tile(tile: Any, factors: Sequence[int]) -> Triple:
    """A user's tile shape, in cells of `factors` voxels."""
    return Box.whole(check_tile(tile)).coarsen(factors).shape


def check_tile(tile: Any, name: str = "tile") -> Triple:
    """Validate a user's tile shape."""
    try:
        z, y, x = (int(size) for size in tile)
    except (TypeError, ValueError):
        z = y = x = 0
    if min(z, y, x) < 1:
        raise CubeflowError(f"{name} must be three positive integers (z, y, x), not {tile!r}")
    return z, y, x

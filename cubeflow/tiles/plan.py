"""Choose tile shapes from the memory available."""

import math
from collections.abc import Sequence
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from cubeflow.model.errors import CubeflowError
from cubeflow.tiles.boxes import Triple, even
from cubeflow.tiles.run import current_client

MOST_BYTES = 400 * 2**20  # halos are cheap by this size, and larger tiles only use more memory


def task_bytes() -> int:
    """The memory that one task may use: a third of a thread's share, or Dask's `cubeflow.task-memory`."""
    if chosen := dask.config.get("cubeflow.task-memory", None):
        return int(parse_bytes(chosen))
    if (client := current_client()) is not None:
        workers = client.scheduler_info()["workers"].values()
        shares = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
    else:
        from distributed.system import MEMORY_LIMIT  # honours cgroups and rlimits

        shares = [MEMORY_LIMIT / (dask.config.get("num_workers", None) or CPU_COUNT)]
    return int(min([MOST_BYTES, *(share / 3 for share in shares)]))


def plan_tile(
    shape: Sequence[int],
    halo: Sequence[int] = (0, 0, 0),
    bytes_per_voxel: float = 16,
    multiple: Any = (1, 1, 1),
) -> Triple:
    """The tile that fits `task_bytes` with its halo and reads the fewest voxels twice."""
    budget = task_bytes() / bytes_per_voxel

    def read(tile: Sequence[int]) -> list[int]:
        return [min(t + 2 * h, n) for t, h, n in zip(tile, halo, shape, strict=True)]

    def waste(tile: Sequence[int]) -> float:
        # A nominal halo, largest along x, keeps rows long and tiles compact where there is no real one.
        return math.prod(1 + (2 * h + nominal) / t * (t < n) for t, h, n, nominal in zip(
            tile, halo, shape, (2, 8, 24), strict=True
        ))  # fmt: skip

    tile = list(shape)
    while math.prod(read(tile)) > budget:
        smaller = [[*tile[:axis], int(0.9 * tile[axis]), *tile[axis + 1 :]] for axis in range(3)]
        options = [
            new for axis, new in enumerate(smaller) if new[axis] >= max(multiple[axis], halo[axis] // 2)
        ]
        if not options:
            break
        tile = min(options, key=lambda new: waste(new) / waste(tile))
    return tuple(even(n, t, m) for n, t, m in zip(shape, tile, multiple, strict=True))


def check_tile(tile: Any, name: str = "tile") -> Triple:
    """Validate a user's tile shape."""
    try:
        z, y, x = (int(size) for size in tile)
    except (TypeError, ValueError):
        z = y = x = 0
    if min(z, y, x) < 1:
        raise CubeflowError(f"{name} must be three positive integers (z, y, x), not {tile!r}")
    return z, y, x

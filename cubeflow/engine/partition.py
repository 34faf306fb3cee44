"""Cut a cube into the parts that tasks work on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.checks import check_count
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.engine.patches import sky_cells
from cubeflow.engine.tiling import check_tile, plan_tile

_BYTES_PER_VOXEL = 24


def sky_domains(shape: Sequence[int], count: int) -> list[Box]:
    """`count` domains, as square as that number allows, each with the whole spectrum."""
    nz, ny, nx = shape
    check_count(count, "domains", 1, ny * nx)
    grids = [(n, count // n) for n in range(1, min(count, ny) + 1) if count % n == 0 and count // n <= nx]
    if not grids:
        raise CubeflowError(f"domains cannot be {count}: {ny} × {nx} pixels make no grid of that many")
    rows, columns = min(grids, key=lambda grid: abs(math.log(ny / grid[0] * grid[1] / nx)))
    ys, xs = sky_cells(ny, rows), sky_cells(nx, columns)
    return [Box.of((0, y0, x0), (nz, y1, x1)) for y0, y1 in ys for x0, x1 in xs]


def plan_cores(
    voxels: Voxels, halo: Sequence[int], tile: Any = None, domains: int | None = None
) -> list[Box]:
    """Boxes that cover the cube once. A domain that exceeds a tile is worked through in pieces."""
    parts = [Box.whole(voxels.shape)] if domains is None else sky_domains(voxels.shape, domains)
    if tile is None:
        tile = plan_tile(voxels.shape, np.add(voxels.reader.halo, halo).tolist(), _BYTES_PER_VOXEL)
    return [piece for part in parts for piece in part.pieces(check_tile(tile))]

"""Write a lazy cube as FITS, a tile at a time."""

from functools import partial
from pathlib import Path

import xarray as xr
from astropy.io import fits

from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.plan import plan_tile

_RECORD = 2880


def write_fits(cube: xr.DataArray, path: Path, **cards: str) -> None:
    """The file appears whole or not at all, and replaces any other."""
    header = fits.Header({"SIMPLE": True, "BITPIX": -32})
    header.update(Geometry.of(cube).header, **cards)
    head, scratch = header.tostring().encode("ascii"), path.with_name(f"{path.name}.partial")
    boxes = Box.whole(cube.shape).split(
        plan_tile(cube.shape, bytes_per_voxel=48, multiple=(1, 1, cube.shape[2]))
    )
    try:
        with scratch.open("wb") as file:
            file.write(head)
            file.truncate(len(head) + -(-4 * cube.size // _RECORD) * _RECORD)
        Voxels.of(cube.data).map(
            "write", partial(_write_rows, scratch.resolve(), len(head), cube.shape), boxes
        )
        scratch.replace(path)
    except OSError as error:
        raise CubeflowError(f"{path}: cannot write it ({error.strerror})") from None
    finally:
        scratch.unlink(missing_ok=True)


def _write_rows(path: Path, offset: int, shape: tuple[int, ...], read: Reader, box: Box, _: None) -> None:
    with path.open("r+b") as file:
        for z, plane in enumerate(read(box), box.start[0]):
            file.seek(offset + 4 * shape[2] * (z * shape[1] + box.start[1]))
            file.write(plane.astype(">f4").data)

"""Write a lazy cube as FITS, a tile at a time."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.engine.execute import progress_bars, writing_to
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.tiling import plan_tile
from cubeflow.io.cube import open_cube
from cubeflow.io.fits import hdus
from cubeflow.io.storage.outage import cannot
from cubeflow.io.variance import stated_variance

_NARROW = {"bool": "u1", "uint8": "u1", "int16": "i2"}
_STRUCTURE = ("SIMPLE", "BITPIX", "NAXIS", "EXTEND", "XTENSION", "PCOUNT", "GCOUNT", "END", "CRPIX")


def write_fits(
    cube: Any, path: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False, **cards: Any
) -> Path:
    """Write any cube as FITS, a tile at a time. The file appears whole or not at all.

    The header describes the cube as it is now, after any slicing or binning. Masks stay integers, and
    other values become float32. A cube with a variance is written as the extensions DATA and STAT.
    After arithmetic or binning, STAT is scaled to the scatter of the data.

    Parameters
    ----------
    cube : cube
    path : path
    overwrite : bool
        Replace the file if it exists.
    progress : bool
        Show a bar.
    **cards
        More header cards, such as ``OBJECT="NGC 2903"``.

    Returns
    -------
    pathlib.Path
    """
    cube, path = open_cube(cube), Path(path).expanduser()
    cards = {key.upper(): value for key, value in cards.items()}
    if fixed := [key for key in cards if key.rstrip("123") in _STRUCTURE or key in ("BSCALE", "BZERO")]:
        raise CubeflowError(f"card {fixed[0]} follows from the cube, and cannot be set")
    if path.suffix.lower() in (".gz", ".bz2", ".xz", ".fz"):
        raise CubeflowError(f"{path}: cubes are written uncompressed, so leave out {path.suffix}")
    refuse_existing([path], overwrite)
    headers, variance = hdus.Headers(cube), stated_variance(cube)
    own = {"BUNIT": headers.unit, **headers.beam_table}
    own["CFDENOIS"] = True if cube.attrs.get("denoised") else None  # so that a search can refuse it
    with whole_file(path) as file, progress_bars(progress):
        if variance is None:
            append_cube(file, cube, headers.of((1, 2, 3), **own | cards))
        else:
            seeing = {} if headers.geometry.seeing is None else headers.geometry.seeing.cards()
            hdus.write_slabs(file, (), "u1", [], hdus.cards(seeing | cards))
            append_cube(file, cube, headers.of((1, 2, 3), **own | cards | {"EXTNAME": "DATA"}))
            text = headers.of((1, 2, 3), EXTNAME="STAT", BUNIT=headers.squared_unit)
            _append_voxels(file, variance, text, variance.reader.dtype.str[1:])
        if headers.beam_table:
            headers.write_beams(file)
        headers.write_axis_table(file)
    return path


def append_cube(
    file: IO[bytes], cube: xr.DataArray, text: str, dtype: str = "", filled: Sequence[Box] | None = None
) -> None:
    """Add a cube to an open file. If it is zero outside the boxes `filled`, the rest is left as holes."""
    dtype = dtype or _NARROW.get(cube.dtype.name, "i4" if cube.dtype.kind in "iu" else "f4")
    _append_voxels(file, Voxels.of(cube.data), text, dtype, filled)


def _append_voxels(
    file: IO[bytes], voxels: Voxels, text: str, dtype: str, filled: Sequence[Box] | None = None
) -> None:
    whole, (_, _, width) = Box.whole(voxels.shape), voxels.shape
    file.write(hdus.head(whole.shape, dtype, text, primary=not file.tell()))
    offset = file.tell()
    file.truncate(offset + hdus.padded(int(dtype[1]) * whole.size))
    file.flush()
    tile = plan_tile(whole.shape, voxels.reader.halo, 48, (1, 1, width))
    rows = [Box((*box.start[:2], 0), (*box.stop[:2], width)) for box in filled or ()]
    boxes = [part for box in ([whole] if filled is None else rows) for part in box.split(tile)]
    with writing_to(path := Path(file.name).resolve()):
        voxels.map("write", partial(_write_rows, path, offset, whole.shape, dtype), boxes)
    file.seek(0, os.SEEK_END)


def _write_rows(
    path: Path, offset: int, shape: tuple[int, ...], dtype: str, read: ReadBox, box: Box, _: None
) -> None:
    with path.open("r+b") as file:
        for z, plane in enumerate(read(box), box.start[0]):
            file.seek(offset + int(dtype[1]) * shape[2] * (z * shape[1] + box.start[1]))
            file.write(np.ascontiguousarray(plane, f">{dtype}").data)


def refuse_existing(paths: Sequence[Path], overwrite: bool) -> None:
    """Fail before anything is written, if any of these files would be lost."""
    for path in paths:
        if not overwrite and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a closed folder)
            raise OutputExistsError(f"{path} already exists: give --overwrite to replace it")


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is complete. Its folder is made if need be."""
    if re.match(r"\w{2,}:/", str(path)):
        raise CubeflowError(f"{path.name}: this file can be written only to a disk, and not to a URL")
    if os.path.isdir(path):  # noqa: PTH112
        raise CubeflowError(f"{path}: cannot write there (it is a folder)")
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:200]}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # such as /dev/stdout
            with path.open("wb") as file:
                yield file
            return
        try:
            with scratch.open("wb") as file:
                yield file
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise cannot(path, "write there", error) from None

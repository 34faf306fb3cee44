"""Read CASA images lazily.

casa-formats-io reads the keywords and says how the voxels are tiled. The tiles are then read a box at a time,
as any other file's voxels are.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from astropy.io import fits

from cubeflow.core.cube import check_shape
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import apply_overrides, header_text
from cubeflow.core.header.interpret import interpret
from cubeflow.io.casa.keywords import channel_beams, header_of
from cubeflow.io.fits.reader import FitsReader
from cubeflow.io.storage.location import Location

TABLE, VOXELS = "table.dat", "table.f0_TSM0"
_TYPES = {"float": "f4", "double": "f8", "bool": "?"}


class _Tiles(NamedTuple):
    """An array that is stored tile by tile. Shapes are in NumPy's order, and a boolean takes one bit."""

    file: Path
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, folder: Path) -> Self:
        from casa_formats_io.casa_low_level_io.table import CASATable

        table = CASATable.read(str(folder), endian=">")
        manager, kind = table.column_set.data_managers[0], table.desc.column_description[0].value_type
        if kind not in _TYPES:
            raise CubeflowError(f"it holds {kind} values, and a cube needs real ones")
        shape, tile = (tuple(each[0][::-1].tolist()) for each in (manager.cube_shapes, manager.tile_shapes))
        tiles = cls(folder / VOXELS, shape, tile, np.dtype("<>"[bool(manager.big_endian)] + _TYPES[kind]))
        if (size := tiles.file.stat().st_size) < (needed := math.prod(tiles.stored_shape)):
            raise CubeflowError(f"the image is truncated: it promises {needed} bytes, and has {size}")
        return tiles

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The tiles along each axis, and the bytes of one."""
        voxels = math.prod(self.tile)
        counts = (-(-size // side) for size, side in zip(self.shape, self.tile, strict=True))
        return *counts, -(-voxels // 8) if self.dtype.kind == "b" else voxels * self.dtype.itemsize

    def read(self, cuts: list[slice]) -> np.ndarray:
        held, inner, outer = zip(*map(_tiles_of, cuts, self.tile), strict=True)
        raw = np.asarray(np.memmap(self.file, "u1", "r", shape=self.stored_shape)[held])
        if self.dtype.kind == "b":
            raw = np.unpackbits(raw, -1, math.prod(self.tile), "little")
        tiles, axes = raw.view(self.dtype).reshape(*raw.shape[:-1], *self.tile)[(..., *inner)], len(cuts)
        side_by_side = tiles.transpose([n + part for n in range(axes) for part in (0, axes)])
        return side_by_side.reshape(np.multiply(tiles.shape[:axes], tiles.shape[axes:]))[outer]


def _tiles_of(cut: slice, side: int) -> tuple[slice, slice, slice]:
    """Along one axis: the tiles that hold a cut, the part to take of each, and the cut within those parts."""
    first, last = cut.start // side, (cut.stop - 1) // side
    within = slice(cut.start - first * side, cut.stop - first * side)
    return slice(first, last + 1), *((within, slice(None)) if first == last else (slice(None), within))


class CasaImage(NamedTuple):
    """The voxels of an image of any number of axes."""

    voxels: _Tiles
    mask: _Tiles | None

    def read(self, cuts: list[slice]) -> np.ndarray:
        """NaN where the mask is false."""
        values = self.voxels.read(cuts)
        return values if self.mask is None else np.where(self.mask.read(cuts), values, np.nan)


def open_image(path: Location) -> tuple[CasaImage, fits.Header, dict[str, Any], list[str]]:
    """An image with its default mask, its header, its keywords, and notes on what was assumed."""
    from casa_formats_io import getdesc

    if not path.is_local:
        raise CubeflowError("a CASA image must be on a disk: copy it there, or save it with exportfits")
    notes, folder = list[str](), Path(path.url)
    try:
        if "coords" not in (keywords := getdesc(path.url)["_keywords_"]):
            raise CubeflowError("it is a CASA table and no image: visibilities must be imaged first")
        voxels, mask = _Tiles.of(folder), keywords.get("Image_defaultmask")
        image = CasaImage(voxels, _Tiles.of(folder / Path(mask).name) if mask else None)
        return image, header_of(keywords, voxels.shape[::-1], notes), keywords, notes
    except (CubeflowError, MemoryError, PermissionError):
        raise
    except Exception as error:  # the library fails in many ways on a damaged table
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise CubeflowError(f"not a readable CASA image ({cause}): try its exportfits") from None


class CasaReader(FitsReader):
    """A CASA image as a cube, with the header of its FITS export."""

    index, packing, tiled, scale, zero, blank = 0, None, False, 1, 0, np.nan

    def __init__(self, path: Location, stokes: int | None, overrides: Mapping[str, Any]) -> None:
        self.image, header, keywords, self.notes = open_image(path)
        self.path, self.file_shape, self.file_dtype = path, self.image.voxels.shape, self.image.voxels.dtype
        self.version = self._version()
        check_shape(self.file_shape)
        apply_overrides(header, overrides)
        self.text = header_text(header)
        self.axes = [len(self.file_shape) - number for number in interpret(self.text).axes]
        self.shape = tuple(self.file_shape[axis] for axis in self.axes)
        self.plane = self._choose_plane(header, stokes)
        if "BMAJ" not in overrides and (beams := channel_beams(keywords, max(self.plane))) is not None:
            self.beams = np.broadcast_to(beams, (self.shape[0], 3))

    def _version(self) -> str:
        return str([(self.path / name).stamp() for name in (TABLE, VOXELS)])

    def changed(self) -> str | None:
        return None if self._version() == self.version else self.path

    def _raw(self, path: Location, index: tuple[Any, ...]) -> np.ndarray:
        cuts = [each if isinstance(each, slice) else slice(each, each + 1) for each in index]
        return self.image.read(cuts)[tuple(slice(None) if isinstance(each, slice) else 0 for each in index)]


def is_casa(place: Location) -> bool:
    """Whether a folder holds a CASA table."""
    return (place / TABLE).is_file()

"""Read FITS cubes lazily."""

import copy
import lzma
import math
import os
import threading
import zlib
from collections.abc import Callable
from typing import Any, Self

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.io.companions import find_companions, seeing_cards, variance_unit
from cubeflow.io.location import Location
from cubeflow.io.opening import DECOMPRESSORS, checked_hdus, open_hdus, unpacked
from cubeflow.io.ranges import fetch
from cubeflow.io.store import out_of_sight
from cubeflow.model.errors import CubeflowError
from cubeflow.model.header import header_text, interpret
from cubeflow.model.seeing import FSF_CARD
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.sources import Chunks, Source

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_MAPPED_BYTES = 2**25  # mapped pages count as memory until they are unmapped
_unpacking = threading.Lock()


class FitsSource(Source):
    """One image HDU, as (z, y, x) whatever the order of its axes.

    Attributes
    ----------
    text : str
        The header, after `edit`.
    beams : (z, 3) array or None
        From a CASA BEAMS table.
    notes : list of str
        What was assumed in choosing the HDU and the Stokes plane.
    variance : FitsSource or None
        Of an optical cube. Voxels that its DQ extension flags are NaN.
    """

    variance: "FitsSource | None" = None
    flags: "FitsSource | None" = None
    power = 1

    def __init__(
        self, path: Location, hdu: int | str | None, stokes: int | None, edit: Callable[[fits.Header], None]
    ) -> None:
        self.path, self.version, self.notes = path, str(path.stamp()), list[str]()
        with checked_hdus(path) as hdus:
            self.index = _choose_hdu(hdus, hdu)
            image = hdus[self.index]
            if hdu is None and self.index:
                self.notes.append(f"took HDU {self.index} ({image.name}), the first cube (--hdu overrides)")
            header = image.header.copy()
            self.file_shape = image.shape
            self.compression = image.fileinfo()["file"].compression
            edit(header)
            self._point_at(hdus, self.index, header)
            self.text = header_text(_without_fsf(header))
            self.axes = [len(self.file_shape) - number for number in interpret(self.text).axes]
            self.shape = tuple(self.file_shape[axis] for axis in self.axes)
            self.plane = self._choose_plane(header, stokes)
            has_table = not header.get("BMAJ") and (header.get("CASAMBM") or not self.compression)
            self.beams = _beam_table(hdus, self.shape[0], stokes or 0) if has_table else None
            if interpret(self.text).is_optical:
                self._add_companions(hdus, header)
        if self.compression and self.compression not in DECOMPRESSORS:
            raise CubeflowError(f"{self.compression} archives are not read: unpack it first")
        for source in (self, self.variance, self.flags):
            if source is not None and not source.compression and not source.tiled:
                source._check_size(self.path)

    def _point_at(self, hdus: fits.HDUList, index: int, header: fits.Header) -> Self:
        self.index, self.file_dtype = index, np.dtype(_DTYPES[header["BITPIX"]])
        self.tiled, self.offset = isinstance(hdus[index], fits.CompImageHDU), hdus[index].fileinfo()["datLoc"]
        self.scale, self.zero = float(header.get("BSCALE", 1)), float(header.get("BZERO", 0))
        self.blank = header.get("BLANK")
        return self

    def _add_companions(self, hdus: fits.HDUList, header: fits.Header) -> None:
        cards, bare = seeing_cards(hdus, header), copy.copy(self)
        header = _without_fsf(header)
        header.update(cards)
        self.text = header_text(header)
        variance, flags = find_companions(hdus, self.index)
        if flags is not None:
            self.flags = copy.copy(bare)._point_at(hdus, flags, hdus[flags].header)
        if variance is not None:
            (index, power), (factor, self.variance_unit) = variance, variance_unit(interpret(self.text).unit)
            self.variance = source = copy.copy(bare)._point_at(hdus, index, hdus[index].header)
            factor **= 2 / power
            source.power, source.scale, source.zero = power, source.scale * factor, source.zero * factor

    def _choose_plane(self, header: fits.Header, stokes: int | None) -> list[Any]:
        plane: list[Any] = [0] * len(self.file_shape)
        long = [axis for axis, n in enumerate(self.file_shape) if n > 1 and axis not in self.axes]
        planes = self.file_shape[long[0]] if long else 1
        if len(long) > 1:
            raise CubeflowError(f"shape {self.file_shape} has more than four long axes")
        if not 0 <= (stokes or 0) < planes:
            raise CubeflowError(f"stokes must be from 0 to {planes - 1}, not {stokes}")
        if long:
            plane[long[0]] = stokes or 0
            if stokes is None:
                name = header.get(f"CTYPE{len(plane) - long[0]}") or "fourth"
                self.notes.append(
                    f"took the first of {planes} planes on the {name} axis (--stokes overrides)"
                )
        return plane

    def _check_size(self, path: Location) -> None:
        needed = self.offset + math.prod(self.file_shape) * self.file_dtype.itemsize
        if (size := path.stamp()["bytes"]) < needed:
            raise CubeflowError(
                f"the file is truncated: its header promises {needed} bytes, and it has {size}"
            )

    def changed(self) -> str | None:
        return None if str(self.path.stamp()) == self.version else self.path

    @property
    def is_remote(self) -> bool:
        return not self.path.is_local and not self.compression

    def _plain_path(self) -> Location:
        if not self.compression:
            return self.path
        try:
            with _unpacking:
                plain = Location(unpacked(self.path, self.compression, self.version).name)
            if not self.tiled:
                self._check_size(plain)
        except FileNotFoundError:
            raise out_of_sight(self.path) from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError, CubeflowError) as error:
            raise CubeflowError(f"{self.path}: cannot unpack it ({self.path.censor(str(error))})") from None
        return plain

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        path, block = self._plain_path(), np.empty(box.shape, self.dtype)
        order = np.argsort(self.axes)  # slowest axis of the file first
        row_bytes = self.shape[order[2]] * self.file_dtype.itemsize
        slab = list(self.shape)
        if not self.tiled:
            slab[order[0]] = max(_MAPPED_BYTES // (box.shape[order[1]] * row_bytes), 1)
        for part in box.split(slab):
            index = list(self.plane)
            for axis, cut in zip(self.axes, part.slices, strict=True):
                index[axis] = cut
            self._decode(self._raw(path, tuple(index)), block[part.within(box)].transpose(order))
        if self.flags is not None:
            block[self.flags.read(box, chunks) != 0] = np.nan
        with np.errstate(divide="ignore", over="ignore"):
            return block if self.power == 1 else block**self.power

    def _raw(self, path: Location, index: tuple[Any, ...]) -> np.ndarray:
        try:
            if self.tiled:
                return path.call(lambda *_: self._section(path, index))
            if path.is_local:
                return np.memmap(path.url, self.file_dtype, "r", self.offset, self.file_shape)[index]
            return fetch(path, self.offset, self.file_dtype, self.file_shape, index)
        except FileNotFoundError:
            raise out_of_sight(self.path) from None
        except (OSError, EOFError) as error:
            cause = getattr(error, "strerror", None) or error
            raise CubeflowError(f"{self.path}: cannot read it ({cause})") from None

    def _section(self, path: Location, index: tuple[Any, ...]) -> np.ndarray:
        try:
            with open_hdus(path) as hdus:
                return hdus[self.index].section[index]
        except OSError:
            raise
        except Exception as error:  # the codecs raise types of their own
            raise CubeflowError(f"{self.path}: cannot decompress it ({path.censor(str(error))})") from None

    def _decode(self, raw: np.ndarray, out: np.ndarray) -> None:
        out[...] = raw if (self.scale, self.zero) == (1, 0) else raw * np.float64(self.scale) + self.zero
        if raw.dtype.kind != "f" and self.blank is not None:
            out[raw == self.blank] = np.nan


def _without_fsf(header: fits.Header) -> fits.Header:
    return fits.Header([card for card in header.cards if not FSF_CARD.match(card.keyword)])


def _choose_hdu(hdus: fits.HDUList, name: int | str | None) -> int:
    def is_cube(hdu: Any) -> bool:
        return bool(hdu.is_image and len(hdu.shape) >= 3 and math.prod(hdu.shape))

    if name is None:
        index = next((index for index, hdu in enumerate(hdus) if is_cube(hdu)), None)
        if index is None:
            shapes = [hdu.shape for hdu in hdus if hdu.is_image and hdu.shape]
            raise CubeflowError(
                f"no HDU holds a cube; the images have shapes {shapes}" if shapes else "no image data"
            )
        return index
    cubes = {index: hdu.name for index, hdu in enumerate(hdus) if is_cube(hdu)}
    for index, found in cubes.items():
        if str(name).upper() in (str(index), found.upper()):
            return index
    raise CubeflowError(f"hdu {name!r} is not a cube in this file; its cubes are {cubes}")


def _beam_table(hdus: fits.HDUList, channels: int, stokes: int) -> np.ndarray | None:
    if "BEAMS" not in hdus:
        return None
    table = hdus["BEAMS"]
    rows = table.data[table.data["POL"] == stokes] if "POL" in table.columns.names else table.data
    if len(rows) != channels:
        raise CubeflowError(f"the BEAMS table has {len(rows)} rows for {channels} channels: give --beam")
    if "CHAN" in table.columns.names:
        rows = rows[np.argsort(rows["CHAN"])]
    units = {"BMAJ": u.arcsec, "BMIN": u.arcsec, "BPA": u.deg}
    columns = [
        u.Quantity(rows[key], table.columns[key].unit or unit).to_value(unit) for key, unit in units.items()
    ]
    beams = np.array(columns, float).T
    good = (beams[:, :2] > 1e-6).all(axis=1)  # CASA gives flagged channels a beam of zero or 1e-38
    if not good.any():
        return None
    beams[~good] = np.median(beams[good], axis=0)
    return beams


def read_image(path: str | os.PathLike[str]) -> np.ndarray | None:
    """The data of a FITS file whose first image is a single plane; None for anything else."""
    file = Location(path)
    try:
        if not file.is_file():
            return None
        with checked_hdus(file) as hdus:
            index = next((index for index, hdu in enumerate(hdus) if hdu.is_image and hdu.shape), None)
            if index is None or math.prod(hdus[index].shape[:-2]) > 1:
                return None
        with checked_hdus(file, scale=True) as hdus:
            return hdus[index].data.astype("float32").reshape(hdus[index].shape[-2:])
    except OSError as error:
        raise CubeflowError(f"{file}: cannot read it ({error.strerror})") from None
    except CubeflowError as error:
        raise error.about(file) from None

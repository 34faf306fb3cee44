"""Read FITS cubes lazily."""

import copy
import io
import math
import os
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from astropy.io import fits

from cubeflow.core.beams import CHANNEL_CARD
from cubeflow.core.boxes import Box
from cubeflow.core.cube import check_shape
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import (
    BEAM_CARDS,
    apply_overrides,
    header_text,
    is_read,
    mended,
    number_in,
    text_in,
)
from cubeflow.core.header.interpret import interpret
from cubeflow.core.instruments import ANY_BIT, Instrument
from cubeflow.core.seeing import FSF_CARD
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.io.fits import companions, layout
from cubeflow.io.fits.axis_table import add_axis_table
from cubeflow.io.fits.opening import data_end, open_hdus, packing_of, quiet_hdus, unpacked
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.storage.ranges import fetch, mapped, strides_of
from cubeflow.io.zarr.store import out_of_sight

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_TOUCHED_BYTES = 2**25  # mapped pages count as memory until they are unmapped
_MAPPED_BYTES = 2**28  # and a batch system may limit the address space, touched or not
_STOKES: dict[float, str] = dict(
    enumerate(("YX", "XY", "YY", "XX", "LR", "RL", "LL", "RR", "", "I", "Q", "U", "V"), -8)
)
_unpacking = threading.Lock()


class FitsReader(BlockReader):
    """One image HDU, as (z, y, x) whatever the order of its axes.

    Attributes
    ----------
    text : str
        The header, with the `overrides`.
    beams : (z, 3) array or None
        If the file gives one for each channel.
    notes : list of str
        What was assumed in choosing the HDU, the Stokes plane and the beam.
    variance : FitsReader or None
        Of an optical cube. Voxels that its flags mark are NaN.
    """

    variance: "FitsReader | None" = None
    flags: "tuple[FitsReader, ...]" = ()
    bad_bits = ANY_BIT  # of a reader of flags
    beams: np.ndarray | None = None
    power = 1

    def __init__(
        self, path: Location, hdu: int | str | None, stokes: int | None, overrides: Mapping[str, Any]
    ) -> None:
        self.path, self.version, self.notes = path, str(path.stamp()), list[str]()
        self.packing = packing_of(path)
        with quiet_hdus(path, self.packing) as hdus:
            index = self._choose_hdu(hdus, hdu)
            header, self.file_shape = layout.full_header(hdus, index), hdus[index].shape
            apply_overrides(header, overrides)
            add_axis_table(hdus, header)
            self._point_at(hdus, index, header)
            description = interpret(header_text(header, lambda key: not FSF_CARD.match(key)))
            self.axes = [len(self.file_shape) - number for number in description.axes]
            self.shape = tuple(self.file_shape[axis] for axis in self.axes)
            self.plane = self._choose_plane(header, stokes)
            if description.is_optical:
                self._add_companions(hdus, description.unit, description.instrument)
                header = companions.with_seeing(hdus, header)
            elif "BMAJ" not in overrides:
                self.beams = layout.channel_beams(hdus, header, self.shape[0], max(self.plane), self.notes)
            superseded = BEAM_CARDS if self.beams is not None else ()
            self.text = header_text(header, lambda key: key not in superseded and not CHANNEL_CARD.match(key))

    def _choose_hdu(self, hdus: fits.HDUList, name: int | str | None) -> int:
        try:
            index = layout.choose_hdu(hdus, name)
        except CubeflowError:
            data_end(hdus[-1])  # the cube may have been cut off
            raise
        if name is None and index:
            self.notes.append(f"took HDU {index} ({hdus[index].name}), the first cube (--hdu overrides)")
        return index

    def _point_at(self, hdus: fits.HDUList, index: int, header: fits.Header) -> Self:
        image = hdus[index]
        if (bitpix := image.header["BITPIX"]) not in _DTYPES:
            raise CubeflowError(f"BITPIX = {bitpix!r} is none of {list(_DTYPES)}")
        self.index, self.file_dtype = index, np.dtype(_DTYPES[bitpix])
        self.tiled, self.offset = isinstance(image, fits.CompImageHDU), image.fileinfo()["datLoc"]
        self.scale, self.zero = number_in(header, "BSCALE", 1), number_in(header, "BZERO")
        self.blank, self.end = number_in(header, "BLANK", np.nan), data_end(image)
        if not self.scale:
            raise CubeflowError("BSCALE is 0, which leaves no data: give --card BSCALE=...")
        if not all(type(size) is int and size > 0 for size in image.shape):
            raise CubeflowError(f"the axes cannot have the lengths {image.shape[::-1]}")
        check_shape(image.shape)
        if self.tiled and 8 * np.ceil(np.divide(image.shape, image.tile_shape)).prod() > self.end:
            raise CubeflowError(f"its header promises the shape {image.shape}, and it has too few tiles")
        return self

    def _add_companions(self, hdus: fits.HDUList, unit: str, instrument: Instrument) -> None:
        bare, (variance, flags) = copy.copy(self), companions.find_companions(hdus, self.index, instrument)
        for at, bits in flags.items():
            self.flags += (copy.copy(bare)._point_at(hdus, at, mended(hdus[at].header, is_read)),)
            self.flags[-1].bad_bits = bits
        if variance is not None:
            (index, power), (factor, self.variance_unit) = variance, companions.variance_unit(unit)
            self.variance = source = copy.copy(bare)._point_at(
                hdus, index, mended(hdus[index].header, is_read)
            )
            factor **= 2 / power
            source.power, source.scale, source.zero = power, source.scale * factor, source.zero * factor
        parts = [part for part in (self, self.variance, *self.flags) if part is not None]
        end = max(part.end for part in parts)
        for part in parts:  # so that they share one unpacked copy
            part.end = end

    def _choose_plane(self, header: fits.Header, stokes: int | None) -> list[Any]:
        plane: list[Any] = [0] * len(self.file_shape)
        others = [axis for axis in range(len(plane)) if axis not in self.axes]
        if len(long := [axis for axis in others if self.file_shape[axis] > 1]) > 1:
            raise CubeflowError(f"shape {self.file_shape} has more than four long axes")
        count = self.file_shape[long[0]] if long else 1
        if not 0 <= (stokes or 0) < count:
            raise CubeflowError(f"stokes must be from 0 to {count - 1}, not {stokes}")
        for axis in long or others:
            n, names = len(plane) - axis, [""] * count
            if (kind := text_in(header, f"CTYPE{n}").upper() or "fourth") == "STOKES":
                value, pixel, step = (
                    number_in(header, f"{key}{n}", 1) for key in ("CRVAL", "CRPIX", "CDELT")
                )
                names = [_STOKES.get(value + (at + 1 - pixel) * step, "") for at in range(count)]
            plane[axis] = at = stokes if stokes is not None else names.index("I") if "I" in names else 0
            if stokes is None and count > 1:
                which = names[at] or "the first"
                self.notes.append(f"took {which} of {count} planes on the {kind} axis (--stokes overrides)")
            elif stokes is None and names[at] not in ("", "I"):
                self.notes.append(f"the cube holds Stokes {names[at]}, and not I")
        return plane

    def changed(self) -> str | None:
        return None if str(self.path.stamp()) == self.version else self.path

    @property
    def is_remote(self) -> bool:
        return not self.path.is_local and not self.packing

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        try:
            block = self._read(box)
        except FileNotFoundError:
            raise out_of_sight(self.path) from None
        except OSError as error:
            raise cannot(self.path, "read it", error) from None
        except EOFError as error:
            raise CubeflowError(f"{self.path}: cannot read it ({error})") from None
        except CubeflowError as error:
            raise error.about(self.path) from None
        for reader in self.flags:
            flags, bits = reader.read(box, chunks), reader.bad_bits
            block[flags != 0 if bits == ANY_BIT else np.nan_to_num(flags).astype("int64") & bits != 0] = (
                np.nan
            )
        if self.power == 1:
            return block
        with np.errstate(divide="ignore", over="ignore"):  # a negative error marks a bad voxel, and stays so
            return np.copysign(block**self.power, block)

    def _read(self, box: Box) -> np.ndarray:
        path, block = self.path, np.empty(box.shape, self.dtype)
        if self.packing:
            with _unpacking:
                path = Location(unpacked(path, self.packing, self.version, self.end).name)
        if path.is_local and self.is_plain:
            return self._read_plain(path, box, block)
        order = np.argsort(self.axes)  # slowest axis of the file first
        row_bytes, slab = self.shape[order[2]] * self.file_dtype.itemsize, list(self.shape)
        if not self.tiled:
            plane_bytes = math.prod(self.file_shape[self.axes[order[0]] + 1 :]) * self.file_dtype.itemsize
            planes = _TOUCHED_BYTES // (box.shape[order[1]] * row_bytes)
            slab[order[0]] = max(min(planes, _MAPPED_BYTES // plane_bytes) if path.is_local else planes, 1)
        for part in box.split(slab):
            index = list(self.plane)
            for axis, cut in zip(self.axes, part.slices, strict=True):
                index[axis] = cut
            self._decode(self._raw(path, tuple(index)), block[part.within(box)].transpose(order))
        return block

    @property
    def is_plain(self) -> bool:
        """Whether the voxels are unscaled float32 in one piece, in the order (z, y, x)."""
        is_unscaled = (self.scale, self.zero) == (1, 0) and math.isnan(self.blank)
        is_whole = not self.tiled and math.prod(self.file_shape[self.axes[0] :]) == math.prod(self.shape)
        return self.file_dtype == ">f4" and is_unscaled and is_whole and self.axes == sorted(self.axes)

    def _read_plain(self, path: Location, box: Box, block: np.ndarray) -> np.ndarray:
        from cubeflow.io.storage.float_file import read_box  # numba is slow to import, and headers need none

        strides = strides_of(self.file_shape, self.file_dtype.itemsize)
        offset = self.offset + sum(at * stride for at, stride in zip(self.plane, strides, strict=True))
        with io.FileIO(path.url) as file:
            if not read_box(file.fileno(), offset, self.shape, box.start, box.shape, block, (0, 0, 0), True):
                raise EOFError("it is truncated")
        return block

    def _raw(self, path: Location, index: tuple[Any, ...]) -> np.ndarray:
        def section(*_: Any) -> np.ndarray:
            with open_hdus(path) as hdus:
                return hdus[self.index].section[index]

        if self.tiled:
            return path.call(section)
        return (mapped if path.is_local else fetch)(
            path, self.offset, self.file_dtype, self.file_shape, index
        )

    def _decode(self, raw: np.ndarray, out: np.ndarray) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is flagged
            out[...] = raw if (self.scale, self.zero) == (1, 0) else raw * np.float64(self.scale) + self.zero
            if not np.isnan(self.blank):  # the standard has it for integers only, but floats come with it too
                out[raw == self.blank] = np.nan


def read_image(path: str | os.PathLike[str]) -> tuple[np.ndarray, fits.Header] | None:
    """The data and header of a FITS file whose first image is a single plane; None for anything else."""
    if not (file := Location(path)).is_file():
        return None
    try:
        with quiet_hdus(file, packing_of(file), scale=True) as hdus:
            image = next((hdu for hdu in hdus if hdu.is_image and hdu.shape), None)
            if image is None or len(image.shape) < 2 or math.prod(image.shape[:-2]) > 1:
                return None
            data_end(image)
            return image.data.astype("float32").reshape(image.shape[-2:]), image.header
    except OSError as error:
        raise cannot(file, "read it", error) from None
    except CubeflowError as error:
        raise error.about(file) from None

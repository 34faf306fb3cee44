"""FITS HDUs written a slab at a time, so that no cubelet need fit in memory.

Astropy formats each card, once for all the cutouts of a cube. Its own writer parses and verifies every
header anew, which takes 50 times as long for the small HDUs of one source.
"""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import IO, Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.table import Table

from cubeflow.core.cube import cards_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.header import spectral_table
from cubeflow.core.header.cards import parse_header
from cubeflow.core.sky_positions import column
from cubeflow.io.fits.opening import RECORD

PRODUCTS_VERSION = 1

Columns = dict[str, tuple[Any, str | None, str]]  # values, unit, and type such as f8 or S12
_BITPIX = {"u1": 8, "i2": 16, "i4": 32, "f4": -32, "f8": -64}
_TFORM = {"i4": "J", "f4": "E", "f8": "D"}
_AXIS_CARD = re.compile(r"(CTYPE|CRVAL|CDELT|CUNIT|PV|PS|PC)(\d)(?:_(\d+))?$")
_KEPT = ("OBJECT", "TELESCOP", "INSTRUME", "OBSERVER")
_SKY_CARDS = ("LONPOLE", "LATPOLE", "RADESYS", "EQUINOX", "BMAJ", "BMIN", "BPA", "FSF")


def printable(text: str) -> str:
    """Text with escapes for all but the printable ASCII that FITS allows."""
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)


@lru_cache(maxsize=1024, typed=True)
def _card(key: str, value: Any) -> str:
    value = printable(value) if isinstance(value, str) else value
    try:
        return str(fits.Card(key if len(key) <= 8 else f"HIERARCH {key}", value).image)
    except (ValueError, TypeError):
        raise CubeflowError(f"card {key} = {value!r} cannot stand in a FITS header") from None


def cards(values: Mapping[str, Any]) -> str:
    """Header text. Values that are unknown, which is None or NaN, are left out."""
    known = {key: v for key, v in values.items() if v is not None and v is not np.ma.masked and v == v}
    return "".join(_card(key, value) for key, value in known.items())


@lru_cache(maxsize=64)
def unit_text(unit: Any) -> str | None:
    """A unit as FITS spells it, with Jy/beam in the one form that all radio software reads."""
    try:
        text = u.Unit(unit or "").to_string("fits")
    except ValueError:
        return str(unit)
    return re.sub(r"^(\w?Jy) beam-1$", r"\1/beam", text) or None


def padded(size: int) -> int:
    """The bytes that a header or data of this size take."""
    return -(-size // RECORD) * RECORD


def head(shape: tuple[int, ...], dtype: str, text: str, *, primary: bool, kind: str = "IMAGE") -> bytes:
    """A whole header, for data of a type such as "f4"."""
    first: dict[str, Any] = {"SIMPLE": True} if primary else {"XTENSION": kind}
    first |= {"BITPIX": _BITPIX[dtype], "NAXIS": len(shape)}
    first |= {f"NAXIS{n}": size for n, size in enumerate(reversed(shape), 1)}
    first |= {"EXTEND": True} if primary else {"PCOUNT": 0, "GCOUNT": 1}
    text = cards(first) + text + cards({"LONGSTRN": "OGIP 1.0"} if "CONTINUE  '" in text else {}) + "END"
    return text.ljust(padded(len(text) + 77)).encode("ascii")


def write_slabs(
    file: IO[bytes], shape: tuple[int, ...], dtype: str, slabs: Iterable[np.ndarray], text: str
) -> None:
    """Append an image that comes in pieces along its first axis. A file's first is its primary HDU."""
    file.write(head(shape, dtype, text, primary=not file.tell()))
    for slab in slabs:
        file.write(np.ascontiguousarray(slab, f">{dtype}").data)
    size = math.prod(shape) * int(dtype[1]) if shape else 0
    file.write(bytes(padded(size) - size))


def write_image(file: IO[bytes], image: np.ndarray, text: str, dtype: str = "f4") -> None:
    """Append an image."""
    write_slabs(file, image.shape, dtype, [image], text)


def columns_of(table: Table) -> Columns:
    """A table as `write_table` takes it. Gaps become NaN or empty text."""
    columns: Columns = {}
    for each in (each for each in table.itercols() if each.ndim == 1):
        if each.dtype.kind in "fiub":
            whole = each.dtype.kind != "f" and not np.ma.is_masked(each)
            columns[each.name] = column(table, each.name), unit_text(each.unit), "i4" if whole else "f8"
        else:
            texts = np.array([printable(str(text or "")) for text in each.tolist()], str)
            columns[each.name] = texts, None, f"S{max(texts.itemsize // 4, 1)}"
    return columns


def rows_of(columns: Columns, rows: Any) -> Columns:
    """Some rows of a table."""
    return {name: (values[rows], unit, kind) for name, (values, unit, kind) in columns.items()}


def table_of(columns: Columns) -> Table:
    """The inverse of `columns_of`."""
    values, units, _ = zip(*columns.values(), strict=True)
    return Table(values, names=list(columns), units=units)


def write_table(file: IO[bytes], columns: Columns, text: str) -> None:
    """Append a table."""
    arrays = [np.asarray(values).astype(f">{kind}") for values, _, kind in columns.values()]
    rows = np.rec.fromarrays(arrays, [(f"f{n}", each.dtype, each.shape[1:]) for n, each in enumerate(arrays)])
    described: dict[str, Any] = {"TFIELDS": len(columns)}
    for n, (name, (_, unit, kind)) in enumerate(columns.items(), 1):
        form = "".join(map(str, arrays[n - 1].shape[1:])) + _TFORM.get(kind, f"{kind[1:]}A")
        described |= {f"TTYPE{n}": name, f"TFORM{n}": form, f"TUNIT{n}": unit}
    shape = len(rows), rows.itemsize
    file.write(head(shape, "u1", cards(described) + text, primary=False, kind="BINTABLE"))
    file.write(rows.tobytes().ljust(padded(rows.nbytes), b"\0"))


def _unit_of_binned(geometry: Geometry) -> u.UnitBase | None:
    """A binned cube holds the mean flux of the header's pixels, whereas a file's unit is for its own."""
    unit, count = geometry.unit, round(geometry.pixel_binning, 9)
    if unit is None or count == 1:
        return unit
    is_flux = any((unit * cell).is_equivalent(u.Jy, u.spectral_density(1 * u.um)) for cell in (u.one, u.pix))
    return u.Unit(count * unit) if is_flux else unit


class Headers:
    """The header text of any part of a cube, and of maps and spectra made from it."""

    def __init__(self, cube: xr.DataArray) -> None:
        self.geometry = geometry = Geometry.of(cube)
        original, wcs = parse_header(cards_of(cube)), geometry.wcs.wcs
        self.voxel_unit = unit = _unit_of_binned(geometry)
        self.unit: str | None = (cube.attrs.get("units") if unit is None else unit_text(unit)) or None
        self.squared_unit = None if unit is None else unit_text(unit**2)
        self.values = {key: original[key] for key in _KEPT if isinstance(original.get(key), str)}
        dropped = ("NAXIS", "WCSAXES", "CRPIX", "CDELT", "PC", "MJDREF", "BUNIT", spectral_table.CARD)
        self.values |= {k: v for k, v in geometry.header.items() if not k.startswith(dropped)}
        # Many programs read CDELT alone, so it holds the step, and PC only the rotation.
        matrix = wcs.get_cdelt()[:, None] * wcs.get_pc()
        steps = np.copysign(np.linalg.norm(matrix, axis=1), np.diag(matrix))
        if (rotation := matrix / steps[:, None]).round(14).tolist() != np.eye(3).tolist():
            self.values |= {f"PC{i + 1}_{j + 1}": rotation[i, j] for i, j in np.ndindex(3, 3)}
        self.values |= {f"CDELT{n}": step for n, step in enumerate(steps, 1)}
        if geometry.is_optical:
            lengths = ("CRVAL3", "CDELT3") if geometry.table is None else ()  # else they count its rows
            self.values |= {key: round(1e10 * self.values[key], 9) for key in lengths}
            self.values["CUNIT3"] = "Angstrom"
        for n in (1, 2, 3):
            self.values.setdefault(f"CTYPE{n}", "")
        self.reference = wcs.crpix.copy()

    @cached_property
    def _texts(self) -> dict[tuple[int, ...], str]:
        return {axes: self._of_axes(axes) for axes in ((1, 2, 3), (1, 2), (3,), (0, 3))}

    def _of_axes(self, axes: tuple[int, ...]) -> str:
        new, chosen = {str(old): n for n, old in enumerate(axes, 1)}, {}
        for key, value in self.values.items():
            if not (match := _AXIS_CARD.match(key)):
                chosen[key] = value if 1 in axes or not key.startswith(_SKY_CARDS) else None
            elif match[1] == "PC":
                chosen[key] = value if 1 in axes and {match[2], match[3]} <= set(new) else None
            elif match[2] in new:
                chosen[f"{match[1]}{new[match[2]]}{key[match.end(2) :]}"] = value
        return cards(chosen)

    def of(self, axes: tuple[int, ...], start: tuple[int, ...] = (0, 0, 0), /, **more: Any) -> str:
        """For data along the cube's FITS `axes`, from the voxel `start`, as (z, y, x).

        `axes` is (1, 2, 3), (1, 2), (3,), or (0, 3) for a slice whose first axis `more` describes.
        """
        pixels = self.reference - start[::-1]
        moved = {f"CRPIX{n}": float(pixels[axis - 1]) for n, axis in enumerate(axes, 1) if axis}
        text = self._texts[axes]
        for key in more.keys() & self.values.keys():
            text = text.replace(cards({key: self.values[key]}), "")
        return text + cards(moved | more)

    def write_beams(self, file: IO[bytes], channels: slice = slice(None)) -> None:
        """Append CASA's table of beams."""
        major, minor, angle = np.asarray(self.geometry.beams)[channels].T
        columns: Columns = {
            "BMAJ": (major, "arcsec", "f4"),
            "BMIN": (minor, "arcsec", "f4"),
            "BPA": (angle, "deg", "f4"),
            "CHAN": (np.arange(len(major)), None, "i4"),
            "POL": (np.zeros(len(major)), None, "i4"),
        }
        write_table(file, columns, cards({"EXTNAME": "BEAMS", "NCHAN": len(major), "NPOL": 1}))

    def write_axis_table(self, file: IO[bytes]) -> None:
        """Append the table that the cards of a -TAB axis point at, if the cube has one."""
        if (values := self.geometry.table) is not None:
            unit = self.values.get("CUNIT3")
            values = 1e10 * values if self.geometry.is_optical else values
            shape = {"EXTNAME": spectral_table.EXTENSION, "TDIM1": f"(1,{len(values)})"}
            write_table(file, {self.values["PS3_1"]: (values[None], unit, "f8")}, cards(shape))

    @property
    def beam_table(self) -> dict[str, Any]:
        """If the beam varies with channel, the cards that point from a cube to `write_beams`' table."""
        beams = self.geometry.beams
        varies = beams is not None and np.ptp(beams, axis=0).any()
        return {"BMAJ": None, "BMIN": None, "BPA": None, "CASAMBM": True} if varies else {}


def source_file(number: int) -> str:
    """The name of the file that holds one source's products."""
    return f"source-{number:05d}.fits"

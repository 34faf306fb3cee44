"""An optical source's images, spectrum and cubelet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.sky_positions import column
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.io.fits import hdus
from cubeflow.io.fits.hdus import PRODUCTS_VERSION
from cubeflow.io.variance import stacked, stated_variance
from cubeflow.optical.noise.model import OpticalNoise

_BATCH = 1000  # sources whose spectra are in memory together
_REACH_SIZES, _REACH_SEEING, _MOST_SEEING = 2, 3.5, 12  # of an image, from its centre
_REACH_KMS = 2500  # of a cubelet, from its line
_SLAB_PLANES = 256


class OpticalProducts(NamedTuple):
    """One source's arrays, in the cube's unit."""

    row: int  # of the catalogue
    box: Box  # the images' pixels, and the cubelet's planes
    lines: np.ndarray  # rows of the table of lines, the strongest first
    windows: np.ndarray  # (line, 2): the planes of each narrow band
    bands: list[np.ndarray]  # (image or error, y, x) for each line
    white: np.ndarray  # likewise
    spectrum: np.ndarray  # (flux or error, z)


Slabs = Callable[[int], Iterator[np.ndarray]]  # reads a cubelet's data, for 0, or its variance, for 1


@dataclass(frozen=True)
class OpticalProductMaker:
    """A searched optical cube, from which products are cut."""

    cube: xr.DataArray
    noise: OpticalNoise
    lines: Table
    whole_band: bool = False  # whether a cubelet holds every plane

    def batches(self, catalog: Table) -> Iterator[list[OpticalProducts]]:
        """The products of the sources, so many at a time."""
        # These are slow to import, and a radio run does without.
        from cubeflow.optical.measure.spectra import extract_spectra
        from cubeflow.optical.products.narrow_band import line_windows, narrow_bands

        noise, whole = self.noise, Box.whole(self.noise.shape)
        seeing = float(noise.moffat(noise.shape[0] // 2)[0])
        white = np.array([noise.white, noise.white_error])
        x, y = column(catalog, "x"), column(catalog, "y")
        size = np.nan_to_num(column(catalog, "size", u.arcsec) / noise.sampling.pixel)
        reach = (
            np.clip(_REACH_SIZES * size, _REACH_SEEING * seeing, _MOST_SEEING * seeing).round().astype(int)
        )
        planes = round(_REACH_KMS / np.median(abs(noise.sampling.kms)))
        windows = line_windows(self.lines, noise)
        for first in range(0, len(catalog), _BATCH):
            rows = range(first, min(first + _BATCH, len(catalog)))
            spectra = extract_spectra(
                self.cube, noise, {"x": x[rows], "y": y[rows], "size": size[rows]}, continuum=True
            )
            own, boxes = [np.flatnonzero(self.lines["source"] == catalog["id"][row]) for row in rows], []
            for row, lines in zip(rows, own, strict=True):
                low, high = windows[lines[0]] + [-planes, planes] if len(lines) else (0, 0)
                low, high = (0, noise.shape[0]) if self.whole_band else (low, high)
                pixel = Box.of(
                    (low, round(y[row]), round(x[row])), (high, round(y[row]) + 1, round(x[row]) + 1)
                )
                boxes.append(pixel.grow((0, reach[row], reach[row])).clip(whole))
            cuts = [
                Box.of((low, *box.start[1:]), (high, *box.stop[1:]))
                for box, lines in zip(boxes, own, strict=True)
                for low, high in windows[lines]
            ]
            bands = iter(narrow_bands(self.cube, noise, cuts))
            pairs = np.stack([spectra["flux"], spectra["error"]], 1)
            yield [
                OpticalProducts(
                    row, box, at, windows[at], [next(bands) for _ in at], white[:, *box.slices[1:]], pair
                )
                for row, box, at, pair in zip(rows, boxes, own, pairs, strict=True)
            ]

    def map(self, label: str, finish: Callable[[OpticalProducts, Slabs], Any], catalog: Table) -> None:
        """`finish(products, slabs)` for each source, in a task that can read its cubelet."""
        for batch in self.batches(catalog):
            self._voxels.map(label, partial(_finish, finish), [each.box for each in batch], batch)

    def cut(self, catalog: Table) -> OpticalProducts:
        """The products of a catalogue's one row."""
        return next(self.batches(catalog))[0]

    def write(self, folder: Path, catalog: Table) -> None:
        """Write a file for each source into `folder/sources`, and the white-light image beside that."""
        writer, ids, names = self.writer(), catalog["id"].tolist(), [str(name) for name in catalog["name"]]
        self.map("products", partial(_write_source, writer, folder / "sources", ids, names), catalog)
        with (folder / "white.fits").open("wb") as file:
            for name, image in (("WHITE", self.noise.white), ("WHITE_ERR", self.noise.white_error)):
                hdus.write_image(
                    file, image, writer.headers.of((1, 2), EXTNAME=name, BUNIT=writer.headers.unit)
                )

    def slabs(self, box: Box) -> Slabs:
        """One cubelet, read at once."""
        (parts,) = self._voxels.map("cubelet", _read, [box]) if box.size else [()]
        return lambda part: iter([parts[part]])

    def writer(self) -> "OpticalWriter":
        dtype = None if self._variance is None else self._variance.reader.dtype.str[1:]
        return OpticalWriter(hdus.Headers(self.cube), hdus.columns_of(self.lines), dtype)

    @cached_property
    def _variance(self) -> Voxels | None:
        return stated_variance(self.cube)

    @property
    def _voxels(self) -> Voxels:
        return stacked(Voxels.of(self.cube.data), *filter(None, [self._variance]))


def _write_source(
    writer: "OpticalWriter",
    folder: Path,
    ids: list[int],
    names: list[str],
    products: OpticalProducts,
    slabs: Slabs,
) -> None:
    with (folder / hdus.source_file(ids[products.row])).open("wb") as file:
        writer.write(file, ids[products.row], names[products.row], products, slabs)


def _read(read: ReadBox, box: Box, _: None) -> np.ndarray:
    return read(box)


def _finish(finish: Callable[..., Any], read: ReadBox, box: Box, products: OpticalProducts) -> None:
    finish(products, lambda part: (read(slab)[part] for slab in box.pieces((_SLAB_PLANES, *box.shape[1:]))))


@dataclass(frozen=True)
class OpticalWriter:
    """Writes optical products as FITS."""

    headers: hdus.Headers
    lines: hdus.Columns
    variance_type: str | None  # such as f4; None if the cube has no variance

    @property
    def band_unit(self) -> str | None:
        unit = self.headers.voxel_unit
        return None if unit is None else hdus.unit_text(unit * u.AA)

    def band_cards(self, products: OpticalProducts, at: int) -> dict[str, Any]:
        """What a narrow band shows."""
        ends = self.headers.geometry.wavelength(products.windows[at] - 0.5)
        name = str(self.lines["name"][0][products.lines[at]]) or None
        return {"BUNIT": self.band_unit, "LINE": name, "WAVEMIN": ends.min(), "WAVEMAX": ends.max()}

    def write_cubelet(self, file: IO[bytes], box: Box, slabs: Slabs, names: tuple[str, str]) -> None:
        """Append the data and the variance, under these names, unless the cubelet has no plane."""
        parts = ("f4", self.headers.unit), (self.variance_type, self.headers.squared_unit)
        for part, (dtype, unit) in enumerate(parts if box.size else ()):
            if dtype is not None:
                text = self.headers.of((1, 2, 3), box.start, EXTNAME=names[part], BUNIT=unit)
                hdus.write_slabs(file, box.shape, dtype, slabs(part), text)

    def write(self, file: IO[bytes], number: int, name: str, products: OpticalProducts, slabs: Slabs) -> None:
        """Everything of one source."""
        headers, start, unit = self.headers, products.box.start, self.headers.unit
        hdus.write_slabs(
            file, (), "u1", [], hdus.cards({"OBJECT": name, "SOURCEID": number, "CFFORMAT": PRODUCTS_VERSION})
        )
        self.write_cubelet(file, products.box, slabs, ("DATA", "STAT"))
        images = {"WHITE": (products.white, {"BUNIT": unit})}
        images |= {
            f"LINE{at + 1}": (band, self.band_cards(products, at)) for at, band in enumerate(products.bands)
        }
        for key, (pair, cards) in images.items():
            for end, image in zip(("", "_ERR"), pair, strict=True):
                hdus.write_image(file, image, headers.of((1, 2), start, EXTNAME=key + end, **cards))
        hdus.write_table(file, self.spectrum(products), hdus.cards({"EXTNAME": "SPECTRUM"}))
        if len(products.lines):
            hdus.write_table(file, hdus.rows_of(self.lines, products.lines), hdus.cards({"EXTNAME": "LINES"}))
        headers.write_axis_table(file)

    def spectrum(self, products: OpticalProducts) -> hdus.Columns:
        """With the continuum."""
        (flux, error), unit = products.spectrum, self.headers.unit
        wavelength = self.headers.geometry.wavelength(np.arange(len(flux)))
        return {
            "wavelength": (wavelength, "Angstrom", "f8"),
            "flux_density": (flux, unit, "f4"),
            "flux_density_err": (error, unit, "f4"),
        }

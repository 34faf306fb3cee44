"""An optical source's products, and their FITS file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import astropy.units as u
import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import paint
from cubeflow.io.fits import hdus
from cubeflow.io.fits.hdus import PRODUCTS_VERSION


class LineMaps(NamedTuple):
    """Of one line of a source."""

    maps: dict[str, np.ndarray]  # on the pixels of the source's images
    profile: dict[str, np.ndarray]
    runs: np.ndarray  # of its mask
    unit: u.UnitBase | None  # of the surface brightness
    wavelength: float  # of zero velocity, in Å

    def unit_of(self, name: str) -> u.UnitBase | None:
        """Of a map, or of a column of the profile."""
        if name.startswith(("moment0", "surface_brightness")):
            return self.unit
        return {"smoothing": u.arcsec, "radius": u.arcsec, "area": u.arcsec**2}.get(name, u.km / u.s)

    def profile_columns(self) -> hdus.Columns:
        return {name: (each, _text(self.unit_of(name)), "f4") for name, each in self.profile.items()}

    def mask(self, box: Box) -> np.ndarray:
        """1 in the line's voxels, and 0 in the rest of a box."""
        paint(self.runs, np.ones(len(self.runs), "int32"), box.start, mask := np.zeros(box.shape, "int32"))
        return mask


def _text(unit: u.UnitBase | None) -> str | None:
    return None if unit is None else hdus.unit_text(unit)


class OpticalProducts(NamedTuple):
    """One source's arrays, in the cube's unit."""

    row: int  # of the catalogue
    box: Box  # the images' pixels, and the cubelet's planes
    lines: np.ndarray  # rows of the table of lines, the strongest first
    windows: np.ndarray  # (line, 2): the planes of each narrow band
    bands: list[np.ndarray]  # (image or error, y, x) for each line
    white: np.ndarray  # likewise
    spectrum: np.ndarray  # (flux or error, z)
    model: np.ndarray | None = None  # (with the lines or without, z)
    maps: tuple[LineMaps, ...] = ()  # of each line of a resolved source


Slabs = Callable[[int], Iterator[np.ndarray]]  # reads a cubelet's data, for 0, or its variance, for 1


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
        for at, line in enumerate(products.maps):
            self._write_maps(file, f"LINE{at + 1}", line, products.box)
        hdus.write_table(file, self.spectrum(products), hdus.cards({"EXTNAME": "SPECTRUM"}))
        if len(products.lines):
            hdus.write_table(file, hdus.rows_of(self.lines, products.lines), hdus.cards({"EXTNAME": "LINES"}))
        headers.write_axis_table(file)

    def _write_maps(self, file: IO[bytes], prefix: str, line: LineMaps, box: Box) -> None:
        for name, image in line.maps.items():
            cards = {"EXTNAME": f"{prefix}_{name.upper()}", "BUNIT": _text(line.unit_of(name))}
            hdus.write_image(
                file, image, self.headers.of((1, 2), box.start, **cards, WAVEZERO=line.wavelength)
            )
        box = box.planes(line.runs[:, 0].min(), line.runs[:, 0].max() + 1)
        hdus.write_image(
            file, line.mask(box), self.headers.of((1, 2, 3), box.start, EXTNAME=f"{prefix}_MASK"), "u1"
        )
        hdus.write_table(file, line.profile_columns(), hdus.cards({"EXTNAME": f"{prefix}_PROFILE"}))

    def spectrum(self, products: OpticalProducts) -> hdus.Columns:
        """With the continuum."""
        (flux, error), unit = products.spectrum, self.headers.unit
        wavelength = self.headers.geometry.wavelength(np.arange(len(flux)))
        fitted = (
            {} if products.model is None else dict(zip(("model", "continuum"), products.model, strict=True))
        )
        return {
            "wavelength": (wavelength, "Angstrom", "f8"),
            "flux_density": (flux, unit, "f4"),
            "flux_density_err": (error, unit, "f4"),
        } | {name: (each, unit, "f4") for name, each in fitted.items()}

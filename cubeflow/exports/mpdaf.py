"""One MPDAF Source file for each object."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from astropy.table import Table

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column, icrs_degrees, need_columns
from cubeflow.io.fits import hdus
from cubeflow.io.fits.hdus import source_file
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.mpdaf_sources import CATALOG_HDU
from cubeflow.optical.products.writer import OpticalProducts, OpticalWriter, Slabs
from cubeflow.radio.products.calibration import MAP_TYPES, Calibration
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.folder.outputs import whole_folder
from cubeflow.run.result import Result

_log = logging.getLogger(__name__)
_LINE_NAMES = {"name": "LINE", "wavelength": "LBDA_OBS", "wavelength_err": "LBDA_OBS_ERR"}
_LINE_NAMES |= {"fwhm": "FWHM_OBS", "fwhm_err": "FWHM_OBS_ERR"}


def to_mpdaf(result: Result, path: Location, overwrite: bool, whole_band: bool = False) -> Location:
    """Write to the folder `path`."""
    sources = _Sources.of(result)
    with whole_folder(result, path, r"source-\d+\.fits", overwrite) as scratch:
        if result.noise is None or result.cube is None:
            cause = result.absent or "the run kept no masks or noise model"
            _log.warning("%s, so the files hold no images, spectra or cubelets", cause)
            for row, number in enumerate(result.catalog["id"]):
                with (scratch / source_file(number)).open("wb") as file:
                    sources.begin(file, row)
        else:
            result.geometry.refuse_table("MPDAF")
            maker = result.product_maker(whole_band=whole_band)
            if result.domain == "radio":
                write = partial(_write_radio, sources, maker.calibration, scratch)
            else:
                write = partial(_write_optical, sources, maker.writer(), scratch)
            maker.map("mpdaf", write, result.catalog)
    return path


@dataclass(frozen=True)
class _Sources:
    """What the tables say of each source."""

    catalog: hdus.Columns
    lines: hdus.Columns  # under MPDAF's names; empty for a radio run
    ra: np.ndarray
    dec: np.ndarray
    redshift: np.ndarray  # (source, 3): the value and its 1σ bounds
    cards: dict[str, Any]
    ellipses: hdus.Columns  # SELFI's Sérsic parameters; empty for any other finder
    profiles: Any  # the image of each ellipse through the seeing

    @classmethod
    def of(cls, result: Result) -> Self:
        catalog = result.catalog
        need_columns(catalog, ("id", "name"), "the mpdaf format")
        own = "ra" in catalog.colnames and str(catalog.meta.get("sky_frame")) in ("ICRS", "FK5 2000")
        ra, dec = (column(catalog, "ra"), column(catalog, "dec")) if own else icrs_degrees(catalog)
        if not np.isfinite(ra + dec).all():
            raise CubeflowError("the mpdaf format needs positions on the sky")
        z, error = column(catalog, "redshift"), column(catalog, "redshift_err")
        redshift = np.column_stack([z, z - error, z + error])
        cards = {"FROM": "cubeflow", "FROM_V": __version__, "FORMAT": "0.6", "SRC_V": "1"}
        cards |= {"CUBE": Path(result.record.get("input", {}).get("path", "")).name, "CUBE_V": ""}
        cards |= {"METHOD": result.record.get("settings", {}).get("method")}
        lines = hdus.columns_of(result.tables.get("lines", Table()))
        lines = {_LINE_NAMES.get(name, name.upper()): values for name, values in lines.items()}
        fit = result.selfi
        ellipses, profiles = ({}, ()) if fit is None else (hdus.columns_of(fit.objects), fit.profiles)
        return cls(hdus.columns_of(catalog), lines, ra, dec, redshift, cards, ellipses, profiles)

    def begin(self, file: IO[bytes], row: int, **more: Any) -> None:
        """The primary header and the tables."""
        own = hdus.rows_of(self.catalog, [row])
        first = {name: values[0].item() for name, (values, _, _) in own.items()}
        cards = {"ID": int(first["id"]), "RA": self.ra[row], "DEC": self.dec[row], "NAME": first["name"]}
        cards["DPROBA"] = first.get("reliability")
        hdus.write_slabs(file, (), "u1", [], hdus.cards(cards | self.cards | more))
        hdus.write_table(file, own, hdus.cards({"EXTNAME": CATALOG_HDU}))
        if self.lines and len(lines := np.flatnonzero(self.lines["SOURCE"][0] == first["id"])):
            hdus.write_table(file, hdus.rows_of(self.lines, lines), hdus.cards({"EXTNAME": "LINES"}))
        if np.isfinite(self.redshift[row, 0]):
            bounds = zip(("Z", "Z_MIN", "Z_MAX"), self.redshift[row], strict=True)
            values = {name: ([z], None, "f8") for name, z in bounds}
            hdus.write_table(file, values | {"Z_DESC": (["EMI"], None, "S20")}, hdus.cards({"EXTNAME": "Z"}))

    def write_ellipses(self, file: IO[bytes], number: int, headers: hdus.Headers) -> None:
        """SELFI's fit to the source with this id."""
        for row in np.flatnonzero(self.ellipses["id"][0] == number):
            start = (0, *(int(self.ellipses[f"{axis}_first"][0][row]) for axis in "yx"))
            hdus.write_table(file, hdus.rows_of(self.ellipses, [row]), hdus.cards({"EXTNAME": "TAB_SELFI"}))
            header = headers.of((1, 2), start, EXTNAME="IMA_SERSIC_DATA", BUNIT="")
            hdus.write_image(file, self.profiles[row], header)


def _write_radio(
    sources: _Sources, calibration: Calibration, folder: Path, products: Products, slabs: Iterator[np.ndarray]
) -> None:
    place, headers, spectrum = products.place, calibration.headers, calibration.spectrum(products)
    start = place.box.start
    with (folder / source_file(place.id)).open("wb") as file:
        sources.begin(file, place.row, REFSPEC="APERTURE")
        for name, key in (("APERTURE", "aperture"), ("MASK", "flux_density")):
            (values, unit, _), (errors, _, _) = spectrum[key], spectrum[f"{key}_err"]
            hdus.write_image(file, values, headers.of((3,), start, EXTNAME=f"SPE_{name}_DATA", BUNIT=unit))
            hdus.write_image(file, errors**2, headers.of((3,), start, EXTNAME=f"SPE_{name}_STAT"))
        for name, image in calibration.maps(products).items():
            cards = {"EXTNAME": f"IMA_{name.upper()}_DATA", "BUNIT": calibration.map_units[name]}
            hdus.write_image(file, image, headers.of((1, 2), start, **cards), MAP_TYPES.get(name, "f4"))
        calibration.write_cubelet(file, place, slabs, EXTNAME="CUB_CUBE_DATA")
        calibration.write_mask(file, place, EXTNAME="CUB_MASK_DATA", BUNIT="")


def _write_optical(
    sources: _Sources, writer: OpticalWriter, folder: Path, products: OpticalProducts, slabs: Slabs
) -> None:
    headers, start, unit = writer.headers, products.box.start, {"BUNIT": writer.headers.unit}
    seeing = {} if headers.geometry.seeing is None else headers.geometry.seeing.cards()
    parts = {"SPE_MUSE_PSF_SKYSUB": (products.spectrum, unit), "IMA_MUSE_WHITE": (products.white, unit)}
    for at, band in enumerate(products.bands):
        parts[f"IMA_NB_LINE_{at + 1}"] = band, writer.band_cards(products, at)
    number = int(sources.catalog["id"][0][products.row])
    with (folder / source_file(number)).open("wb") as file:
        sources.begin(file, products.row, REFSPEC="MUSE_PSF_SKYSUB", **seeing)
        for name, ((values, errors), cards) in parts.items():
            axes = ((3,), (0, 0, 0)) if values.ndim == 1 else ((1, 2), start)
            hdus.write_image(file, values, headers.of(*axes, EXTNAME=f"{name}_DATA", **cards))
            # In a unit such as erg/s/cm2/Angstrom, the squares would underflow float32.
            hdus.write_image(file, errors.astype(float) ** 2, headers.of(*axes, EXTNAME=f"{name}_STAT"), "f8")
        writer.write_cubelet(file, products.box, slabs, ("CUB_MUSE_CUBE_DATA", "CUB_MUSE_CUBE_STAT"))
        if sources.ellipses:
            sources.write_ellipses(file, number, headers)

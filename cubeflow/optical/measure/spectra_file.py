"""Spectra with their models as one FITS file, in the layout that the redshifting program MARZ opens."""

from io import BytesIO

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.sky_positions import column
from cubeflow.io.fits import hdus

FORMAT_VERSION = 1


def spectra_bytes(spectra: xr.Dataset, catalog: Table) -> bytes:
    """Each image has a row for each of the catalogue's, and its wavelengths rise."""
    spectra, file = spectra.sortby("wavelength"), BytesIO()
    unit = hdus.unit_text(spectra["flux"].attrs["units"])
    # MARZ takes the wavelengths to be in air unless the first header says otherwise.
    first = {"VACUUM": spectra["wavelength"].attrs["medium"] == "vacuum", "CFFORMAT": FORMAT_VERSION}
    images: dict[str, tuple[np.ndarray, dict]] = {
        "INTENSITY": (spectra["flux"].values, {"BUNIT": unit} | first),
        "VARIANCE": (spectra["error"].values.astype(float) ** 2, {"BUNIT": hdus.unit_text(_squared(unit))}),
        "SKY": (spectra["sky_noise"].values[None], {"BUNIT": unit}),
        "WAVELENGTH": (spectra["wavelength"].values[None], {"BUNIT": "Angstrom"}),
        "MODEL": (spectra["model"].values, {"BUNIT": unit}),
        "CONTINUUM": (spectra["continuum"].values, {"BUNIT": unit}),
    }
    for name, (image, cards) in images.items():
        # The square of a flux in erg lies below the range of single precision.
        dtype = "f8" if name in ("VARIANCE", "WAVELENGTH") else "f4"
        hdus.write_image(file, image, hdus.cards({"EXTNAME": name} | cards), dtype)
    fibres = Table({"NAME": np.asarray(catalog["id"]).astype(str)})
    fibres["TYPE"] = np.full(len(catalog), "P")  # MARZ skips all but these "program" fibres
    for name, angle in (("RA", "ra"), ("DEC", "dec")):
        fibres[name] = Table.Column(np.radians(column(catalog, angle)), unit="rad")
    fibres["MAGNITUDE"], fibres["REDSHIFT"] = column(catalog, "magnitude"), column(catalog, "redshift")
    fibres["COMMENT"] = np.array([kind or "unknown" for kind in catalog["kind"].tolist()], str)
    hdus.write_table(file, hdus.columns_of(fibres), hdus.cards({"EXTNAME": "FIBRES"}))
    return file.getvalue()


def _squared(unit: str | None) -> u.UnitBase | None:
    return None if unit is None else u.Unit(unit, parse_strict="silent") ** 2

"""A CASA image's keywords as the FITS header and the beams that `exportfits` would write."""

import warnings
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.core.beams import beam_cards, usable_beams
from cubeflow.core.channels import interpolate
from cubeflow.core.header import spectral_table
from cubeflow.core.rest_motions import MOTIONS, doppler_factor
from cubeflow.io.fits.hdus import printable
from cubeflow.io.fits.reader import _STOKES

_SKY_FRAMES = {"J2000": "fk5", "ICRS": "icrs", "B1950": "fk4", "GALACTIC": "galactic"}
_UNEVEN = 0.5  # channels; like exportfits, take a table of frequencies for even steps, but only up to this


def header_of(keywords: dict[str, Any], shape: tuple[int, ...], notes: list[str]) -> fits.Header:
    """`shape` is in FITS order. `notes` gets what differs from the export."""
    from casa_formats_io import coordsys_to_astropy_wcs

    coords, info = keywords["coords"], keywords.get("imageinfo", {})
    direction, sky = _coordinate(coords, "direction")
    direction["conversionSystem"] = direction.get("system")  # the other is only what CASA displays
    with warnings.catch_warnings(action="ignore"):
        wcs = coordsys_to_astropy_wcs(coords | {"obsdate": {"refer": "LAST"}})
    header = fits.Header({"BITPIX": -32, "NAXIS": len(shape)})
    header.update({f"NAXIS{n}": size for n, size in enumerate(shape, 1)})
    header.update(wcs.to_header(), ORIGIN="CASA")
    texts = {
        "BUNIT": keywords.get("units"),
        "OBJECT": info.get("objectname"),
        "TELESCOP": coords["telescope"],
    }
    header.update({key: printable(text) for key, text in texts.items() if text})
    if direction.get("projection") == "SIN":  # the library leaves out the slant of an east-west array
        header.update({f"PV{sky[1]}_{m}": v for m, v in enumerate(direction["projection_parameters"], 1)})
    stokes, axes = _coordinate(coords, "stokes")
    if stokes:
        numbers = {name: code for code, name in _STOKES.items()}
        codes = [numbers.get(name, 0) for name in stokes["stokes"]]
        step = codes[1] - codes[0] if len(codes) > 1 else 1
        header.update({f"CRVAL{axes[0]}": codes[0], f"CRPIX{axes[0]}": 1, f"CDELT{axes[0]}": step})
    spectral, axes = _coordinate(coords, "spectral")
    if spectral:
        factor = _reframed(spectral, header, notes)
        header.update(_frequencies(spectral, axes[0], shape[axes[0] - 1], factor, notes))
    if "restoringbeam" in info:
        header.update(beam_cards(_beam(info["restoringbeam"])))
    return header


def channel_beams(keywords: dict[str, Any], stokes: int) -> np.ndarray | None:
    """Each channel's beam in one plane of polarisation, if the image has a table of them."""
    if (table := keywords.get("imageinfo", {}).get("perplanebeams")) is None:
        return None
    count = table["nChannels"]
    first = count * min(stokes, table["nStokes"] - 1)
    return usable_beams(np.array([_beam(table[f"*{first + channel}"]) for channel in range(count)]))


def _coordinate(coords: dict[str, Any], kind: str) -> tuple[dict[str, Any], list[int]]:
    """The record of that kind, and its FITS axis numbers."""
    for key, record in coords.items():
        if key[:-1] == kind:
            return record, [int(axis) + 1 for axis in coords[f"worldmap{key[-1]}"]]
    return {}, []


def _frequencies(
    spectral: dict[str, Any], axis: int, channels: int, factor: float, notes: list[str]
) -> dict[str, Any]:
    """The cards of the spectral axis, with every frequency multiplied by `factor`."""
    factor *= u.Unit(spectral["unit"]).to(u.Hz)
    if "tabular" not in spectral:
        linear = spectral["wcs"]
        step = linear["cdelt"] * linear["pc"]
        return {f"CRVAL{axis}": factor * linear["crval"], f"CDELT{axis}": factor * step}
    z, table = np.arange(max(channels, 2)), spectral["tabular"]
    values = factor * interpolate(z, table["pixelvalues"], table["worldvalues"])
    step = values[1] - values[0]
    if (stray := abs((values - values[0]) / step - z).max()) < _UNEVEN:
        if stray > 0.05:
            notes.append(
                f"took the frequencies as even, as exportfits does: the last is {stray:.2f} channels off"
            )
        return {f"CRPIX{axis}": 1.0, f"CRVAL{axis}": values[0], f"CDELT{axis}": step}
    cards = {f"CTYPE{axis}": "FREQ-TAB", spectral_table.CARD: spectral_table.packed(values)}
    return cards | {f"{key}{axis}": 1.0 for key in ("CRPIX", "CRVAL", "CDELT")}


def _reframed(spectral: dict[str, Any], header: fits.Header, notes: list[str]) -> float:
    """The factor on the frequencies into the frame of rest that `imreframe` chose. This sets SPECSYS."""
    from astropy.coordinates import SkyCoord  # slow to import
    from casa_formats_io.casa_wcs import SPECSYS

    conversion = spectral.get("conversion", spectral)
    own, wanted = (SPECSYS.get(each["system"], "") for each in (spectral, conversion))
    if own == wanted:
        return 1.0
    toward = conversion["direction"]
    if not {own, wanted} <= set(MOTIONS) or toward["refer"] not in _SKY_FRAMES:
        notes.append(
            f"kept the frequencies in {own}: CASA shows them in {wanted}, as exportfits would save them"
        )
        return 1.0
    place = SkyCoord(
        toward["m0"]["value"], toward["m1"]["value"], unit="rad", frame=_SKY_FRAMES[toward["refer"]]
    )
    header["SPECSYS"] = wanted
    return float(1 / doppler_factor(place, own, wanted))


def _beam(record: dict[str, Any]) -> list[float]:
    units = {"major": u.arcsec, "minor": u.arcsec, "positionangle": u.deg}
    return [u.Unit(record[key]["unit"]).to(unit, record[key]["value"]) for key, unit in units.items()]

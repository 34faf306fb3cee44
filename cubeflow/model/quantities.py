"""Units and quantities as headers and people spell them."""

import re
import warnings
from typing import Any

import astropy.units as u
import numpy as np

from cubeflow.model.errors import CubeflowError

C_KMS = 299_792.458
HI_HZ = 1_420_405_751.768

_SPELLINGS = {
    **{name.lower(): name for name in ("Jy", "mJy", "uJy", "beam", "K", "mK", "Hz", "kHz", "MHz", "GHz")},
    **{name: name for name in ("m", "km", "s", "sr", "deg", "rad", "arcsec", "arcmin", "pixel", "pix")},
    **dict.fromkeys(("degree", "degrees"), "deg"),
    **dict.fromkeys(("angstrom", "angstroms", "ang"), "Angstrom"),
    **dict.fromkeys(("b", "bm"), "beam"),
    **dict.fromkeys(("micron", "microns"), "um"),
    "spaxel": "pix",
    "erg": "erg",
    "kelvin": "K",
    "sec": "s",
}


def parse_unit(text: str) -> u.UnitBase | None:
    """Read a unit in any of the cases that radio software writes, or return None.

    >>> parse_unit("JY/BEAM"), parse_unit("KM/S"), parse_unit("W.U.")
    (Unit("Jy / beam"), Unit("km / s"), None)
    """

    def respell(word: re.Match[str]) -> str:
        return word[0] if word[0] == "MJy" else _SPELLINGS.get(word[0].lower(), word[0])

    text = re.sub(r"^K\s*\(T\w*\*?\)$", "K", text.strip())  # GILDAS names the temperature scale
    text = re.sub(r"^FLAM(\d*)$", lambda match: f"1e-{match[1] or 0} erg/s/cm2/Angstrom", text)  # Keck's
    text = re.sub(r"\bA\b", "Angstrom", text)  # no cube is in amperes
    with warnings.catch_warnings(action="ignore"):  # MUSE's unit has several slashes
        unit = u.Unit(re.sub("[A-Za-z]+", respell, text), parse_strict="silent")
    return None if isinstance(unit, u.UnrecognizedUnit) else unit


def positive(value: Any, unit: u.UnitBase, name: str) -> float:
    """Convert a Quantity, text such as '1.42 GHz', or a bare number in `unit`."""
    try:
        number = float(u.Quantity(value, unit).value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 < number < np.inf:
        raise CubeflowError(f"{name} must be a positive quantity that converts to {unit}, not {value!r}")
    return number


def frequency_hz(value: Any, name: str) -> float:
    """As `positive`, where "HI" is the 21 cm line and a number below 1 MHz is taken for a slip."""
    if (hz := HI_HZ if str(value).upper() == "HI" else positive(value, u.Hz, name)) < 1e6:
        raise CubeflowError(f"{name} {value!r} is below 1 MHz: give its unit, as in 1.42GHz")
    return hz

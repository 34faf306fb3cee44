"""Units and quantities as headers and people spell them."""

import re
import warnings
from typing import Any

import astropy.units as u
import numpy as np

from cubeflow.core.errors import CubeflowError

C_KMS = 299_792.458
HI_HZ = 1_420_405_751.768
INFRARED = 1e4  # Å; from here, wavelengths are printed in µm

_SPELLINGS = {
    **{name.lower(): name for name in ("Jy", "mJy", "uJy", "beam", "K", "mK", "Hz", "kHz", "MHz", "GHz")},
    **{name: name for name in ("m", "km", "cm", "um", "nm", "s", "sr", "deg", "rad", "arcsec", "arcmin")},
    **dict.fromkeys(("pix", "pixel", "pixels", "spaxel"), "pix"),
    **dict.fromkeys(("erg", "ergs"), "erg"),
    **dict.fromkeys(("degree", "degrees"), "deg"),
    **dict.fromkeys(("angstrom", "angstroms", "ang"), "Angstrom"),
    **dict.fromkeys(("b", "bm"), "beam"),
    **dict.fromkeys(("micron", "microns"), "um"),
    "kelvin": "K",
    "sec": "s",
}
_PHRASES = {
    r"^(m?K)\s*[(\[ ]T\w*\*?[)\]]?$": r"\1",  # GILDAS names the temperature scale
    r"^FLAM(\d*)\b": r"1e-0\1 erg/s/cm2/Angstrom",  # Keck's
    r"^W\.U\.$": "5 mJy/beam",  # the Westerbork unit
    r"^MJY(?= ?/ ?SR$)": "MJy",  # mega per steradian, and otherwise milli
    r"\bA\b": "Angstrom",  # no cube is in amperes
}


def parse_unit(text: str) -> u.UnitBase | None:
    """Read a unit in any of the ways that pipelines spell it, or return None.

    >>> parse_unit("JY/BEAM"), parse_unit("KM/S"), parse_unit("GAIN")
    (Unit("Jy / beam"), Unit("km / s"), None)
    """

    def respell(word: re.Match[str]) -> str:
        return word[0] if word[0] == "MJy" else _SPELLINGS.get(word[0].lower(), word[0])

    text = text.strip()
    for pattern, meaning in _PHRASES.items():
        text = re.sub(pattern, meaning, text)
    try:
        with warnings.catch_warnings(action="ignore"):  # MUSE's unit has several slashes
            unit = u.Unit(re.sub("[A-Za-z]+", respell, text))
    except (ValueError, TypeError, ArithmeticError):
        return None
    is_plain = isinstance(unit, u.UnitBase) and isinstance(unit.scale, float | int)  # and no magnitude
    return unit if is_plain and 0 < unit.scale < np.inf else None


def positive(value: Any, unit: u.UnitBase, name: str) -> float:
    """Convert a Quantity, text such as '1.42 GHz', or a bare number in `unit`."""
    try:
        number = float(u.Quantity(value, unit).value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 < number < np.inf:
        raise CubeflowError(f"{name} must be a positive quantity that converts to {unit}, not {value!r}")
    return number


def wavelength_text(angstroms: float) -> str:
    """A wavelength as astronomers say it.

    >>> wavelength_text(6562.8), wavelength_text(21661)
    ('6563 Å', '2.1661 µm')
    """
    return f"{angstroms:.0f} Å" if angstroms < INFRARED else f"{angstroms / 1e4:.5g} µm"


def frequency_hz(value: Any, name: str) -> float:
    """As `positive`, where "HI" is the 21 cm line and a number below 1 MHz is taken for a slip."""
    if (hz := HI_HZ if str(value).upper() == "HI" else positive(value, u.Hz, name)) < 1e6:
        raise CubeflowError(f"{name} {value!r} is below 1 MHz: give its unit, as in 1.42GHz")
    return hz

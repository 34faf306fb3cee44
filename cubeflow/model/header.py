"""Turn a FITS header, as any pipeline wrote it, into a three-axis WCS, a beam and a unit."""

import re
import warnings
from dataclasses import dataclass
from functools import lru_cache

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.model.errors import CubeflowError
from cubeflow.model.quantities import parse_unit
from cubeflow.model.seeing import FSF_CARD, OVERRIDE, Seeing

_AXIS_PATTERNS = {
    "longitude": r"RA(--.*)?$|.LON|..LN|COLUMN",
    "latitude": r"DEC(-.*)?$|.LAT|..LT|ROW",
    "spectral": r"FREQ|VEL|VRAD|VOPT|FELO|WAVE|AWAV|WAVN|ZOPT|BETA|ENER|LAMBDA|CHANNEL",
}
_STANDARD_UNITS = {"FREQ": "Hz", "WAVE": "m", "AWAV": "m", "VRAD": "m/s", "VOPT": "m/s", "VELO": "m/s"}
_TYPE_OF_UNIT = {"frequency": "FREQ", "length": "WAVE", "speed": "VELOCITY"}
_AIPS_FRAMES = {"LSR": "LSRK", "HEL": "BARYCENT", "OBS": "TOPOCENT", "LSD": "LSRD"}
_AXIS_CARD = re.compile(r"(CTYPE|CRVAL|CRPIX|CDELT|CUNIT|CROTA)(\d)$")
_MATRIX_CARD = re.compile(r"(PC|CD)0*(\d)(?:_0*|00)(\d)$")
_PARAMETER_CARD = re.compile(r"PV(\d)_(\d+)$")
_REDDEST = 3e5  # Å; a longer wavelength makes a radio cube
_FRAME_CARDS = ("LONPOLE", "LATPOLE", "RADESYS", "RADECSYS", "EQUINOX", "EPOCH", "SPECSYS")


@dataclass(frozen=True)
class Description:
    """What a header says, and in `notes` what had to be assumed."""

    wcs: WCS  # axes: longitude, latitude, spectral
    axes: tuple[int, int, int]  # the FITS axis numbers of z, y and x
    beam: tuple[float, float, float] | None  # major and minor FWHM in arcsec, position angle in degrees
    unit: str
    notes: tuple[str, ...]
    quantised: bool
    is_optical: bool
    seeing: Seeing | None


def is_read(key: str) -> bool:
    """Whether a card has any bearing on the cube."""
    known = (
        *_FRAME_CARDS,
        "BUNIT",
        "BMAJ",
        "BMIN",
        "BPA",
        "RESTFRQ",
        "RESTFREQ",
        "RESTWAV",
        "FREQ0",
        "VELREF",
        "BSCALE",
        "BZERO",
        "BLANK",
    )
    patterns = (_AXIS_CARD, _MATRIX_CARD, _PARAMETER_CARD, FSF_CARD)
    return key in known or any(pattern.match(key) for pattern in patterns)


def header_text(header: fits.Header) -> str:
    """Give the header one card a line, with the cards that cannot be parsed left out."""
    lines = []
    with warnings.catch_warnings(action="ignore"):
        for card in header.cards:
            try:
                card.verify("silentfix")
                lines.append(card.image)
            except (fits.VerifyError, ValueError):
                continue
    return "\n".join(line[at : at + 80].rstrip() for line in lines for at in range(0, len(line), 80))


def parse_header(text: str) -> fits.Header:
    """The inverse of `header_text`."""
    return fits.Header.fromstring("".join(line.ljust(80) for line in text.splitlines()))


@lru_cache(maxsize=64)
def interpret(text: str) -> Description:
    """Read the header that `header_text` gave."""
    header, notes = parse_header(text), list[str]()
    axes = _find_axes(header, notes)
    cards = _three_axes(header, axes)
    _mend_sky(cards, axes, notes)
    _mend_spectral(cards, header, axes[0], notes)
    try:
        with warnings.catch_warnings(action="ignore"):
            wcs = WCS(cards)
            wcs.wcs.set()
    except (ValueError, MemoryError) as error:  # wcslib reports some bad headers as MemoryError
        raise CubeflowError(f"the WCS is invalid: {str(error).strip().splitlines()[-1]}") from None
    if wcs.has_celestial and "RA" in cards["CTYPE1"] and not {"EQUINOX", "EPOCH", "RADESYS"} & set(cards):
        notes.append("no EQUINOX or RADESYS: assumed ICRS (--card EQUINOX=1950 overrides)")
    beam, unit = _beam(header, notes), str(header.get("BUNIT") or "")
    middle = (_number(header, f"NAXIS{axes[0]}", 1) + 1) / 2
    wavelength = 1e10 * float(wcs.wcs_pix2world(*wcs.wcs.crpix[:2], middle, 1)[2])
    optical, seeing = cards["CTYPE3"][:4] in ("WAVE", "AWAV") and 0 < wavelength < _REDDEST, None
    if (given := _number(header, OVERRIDE)) and not optical:
        raise CubeflowError(
            f"seeing is for optical cubes, and axis {axes[0]} is no optical wavelength: give --beam, "
            f"or --card CTYPE{axes[0]}=AWAV --card CUNIT{axes[0]}=Angstrom"
        )
    if optical:
        seeing = Seeing.typical(given, wavelength) if given else Seeing.from_cards(header)
    return Description(wcs, axes, beam, unit, tuple(notes), _number(header, "BITPIX") > 0, optical, seeing)


def _number(header: fits.Header, key: str, default: float = 0.0) -> float:
    try:
        value = header.get(key)
        return default if value in (None, "") else float(value)
    except (TypeError, ValueError):
        raise CubeflowError(f"{key} must be a number, not {header[key]!r}") from None


def _find_axes(header: fits.Header, notes: list[str]) -> tuple[int, int, int]:
    count = int(_number(header, "NAXIS"))
    if count < 3:
        raise CubeflowError(f"a cube needs three axes, and this has {count}")
    types = {n: str(header.get(f"CTYPE{n}") or "").strip().upper() for n in range(1, count + 1)}
    found = {
        role: next((n for n, name in types.items() if re.match(pattern, name)), None)
        for role, pattern in _AXIS_PATTERNS.items()
    }
    spare = [n for n in types if n not in found.values() and types[n] != "STOKES"]
    axes = []
    for role, number in found.items():
        if number is None:
            if not spare:
                raise CubeflowError(f"no {role} axis among {list(types.values())}")
            number = spare.pop(0)
            notes.append(f"took axis {number} as the {role} axis (--card CTYPE{number}=... overrides)")
        axes.append(number)
    return axes[2], axes[1], axes[0]


def _three_axes(header: fits.Header, axes: tuple[int, int, int]) -> fits.Header:
    """Keep the WCS cards of the three axes, renumbered. Leftovers of other axes break astropy."""
    new = {str(old): n for n, old in enumerate(reversed(axes), 1)}
    cards = fits.Header({"WCSAXES": 3})
    for key in header:
        if (match := _AXIS_CARD.match(key)) and match[2] in new:
            is_text = match[1] in ("CTYPE", "CUNIT")
            value = str(header[key] or "").strip() if is_text else _number(header, key)
            cards[f"{match[1]}{new[match[2]]}"] = value
        elif (match := _MATRIX_CARD.match(key)) and match[2] in new and match[3] in new:
            cards[f"{match[1]}{new[match[2]]}_{new[match[3]]}"] = _number(header, key)
        elif (match := _PARAMETER_CARD.match(key)) and match[1] in new:
            cards[f"PV{new[match[1]]}_{match[2]}"] = _number(header, key)
        elif key in ("EQUINOX", "EPOCH") and (year := re.search(r"\d{4}(\.\d+)?", str(header[key]))):
            cards[key] = float(year[0])
        elif key in _FRAME_CARDS and header[key] not in (None, ""):
            cards[key] = header[key]
    if any(key.startswith("CD1_") for key in cards) and "CD3_3" not in cards and "CDELT3" in cards:
        cards["CD3_3"] = cards["CDELT3"]  # beside a CD matrix, wcslib ignores CDELT
    for n, old in enumerate(reversed(axes), 1):
        steps = [cards.get(key, 0) for key in (f"CDELT{n}", f"CD{n}_1", f"CD{n}_2", f"CD{n}_3")]
        if cards.get(f"CTYPE{n}") and not any(steps) and f"PC{n}_{n}" not in cards:
            raise CubeflowError(f"axis {old} has no step: give it with --card CDELT{old}=...")
    return cards


def _axis_unit(cards: fits.Header, n: int, number: int) -> u.UnitBase | None:
    text = cards.get(f"CUNIT{n}")
    if not text:
        return None
    unit = parse_unit(text)
    if unit is None:
        raise CubeflowError(f"CUNIT{number} = {text!r} is no known unit: give --card CUNIT{number}=...")
    return unit


def _mend_sky(cards: fits.Header, axes: tuple[int, int, int], notes: list[str]) -> None:
    for n, role in ((1, "longitude"), (2, "latitude")):
        number, name = axes[3 - n], cards.get(f"CTYPE{n}", "").upper()
        if not re.match(_AXIS_PATTERNS[role], name) or name in ("COLUMN", "ROW"):
            cards[f"CTYPE{n}"], cards[f"CUNIT{n}"] = "", ""
            continue
        if len(name) < 8:
            name = name[:4].ljust(5, "-") + "SIN"
            notes.append(
                f"CTYPE{number} has no projection: assumed {name} (--card CTYPE{number}=... overrides)"
            )
        cards[f"CTYPE{n}"], cards[f"CUNIT{n}"] = name, str(_axis_unit(cards, n, number) or u.deg)


def _mend_spectral(cards: fits.Header, header: fits.Header, number: int, notes: list[str]) -> None:
    name, unit = cards.get("CTYPE3", "").upper(), _axis_unit(cards, 3, number)
    rest = [_number(header, key) for key in ("RESTFRQ", "RESTFREQ", "FREQ0", "RESTWAV")]
    rest[-1] = rest[-1] and (rest[-1] * u.m).to_value(u.Hz, u.spectral())
    if rest_hz := next((value for value in rest if value > 0), 0):
        if rest_hz < 1e6:
            raise CubeflowError(
                f"the rest frequency, {rest_hz:g} Hz, is below 1 MHz: give it as in --rest-frequency 1.42GHz"
            )
        cards["RESTFRQ"] = rest_hz
    per_angstrom = u.AA in getattr(parse_unit(str(header.get("BUNIT") or "")), "bases", ())
    if (
        unit is None
        and per_angstrom
        and cards.get("CRVAL3", 0) > 900
        and name[:4] in ("", "LINE", "LAMB", "WAVE", "AWAV")
    ):
        unit = u.AA
        notes.append(f"no CUNIT{number}: assumed Angstrom, as in BUNIT (--card CUNIT{number}=... overrides)")
    if not re.match(_AXIS_PATTERNS["spectral"], name) or name.startswith(("LAMBDA", "CHANNEL")):
        name = next((new for kind, new in _TYPE_OF_UNIT.items() if unit and unit.physical_type == kind), "")
        if unit in (u.AA, u.nm):
            name = "AWAV"
            notes.append(f"assumed wavelengths in air (--card CTYPE{number}=WAVE makes them vacuum)")
    kind, suffix = name[:4], name[5:]
    if suffix[-3:] in _AIPS_FRAMES and "SPECSYS" not in cards:
        cards["SPECSYS"] = _AIPS_FRAMES[suffix[-3:]]
    if kind == "FELO":
        name = "VOPT-F2W" if rest_hz else "VOPT"
    elif not re.fullmatch(r"\w{4}(-(\w2\w|LOG|TAB))?", name):
        name = kind
        if kind.startswith("VEL"):  # AIPS adds 256 to VELREF for the radio convention
            velref = _number(header, "VELREF")
            name = "VOPT" if 0 < velref < 256 else "VRAD"
            if not velref:
                notes.append(f"assumed radio velocities (--card CTYPE{number}=VOPT overrides)")
    if unit is None and name[:4] in _STANDARD_UNITS:
        unit = u.Unit(_STANDARD_UNITS[name[:4]])
        notes.append(f"no CUNIT{number}: assumed {unit} (--card CUNIT{number}=... overrides)")
    cards["CTYPE3"], cards["CUNIT3"] = name, unit.to_string("fits") if unit and name else ""


def _beam(header: fits.Header, notes: list[str]) -> tuple[float, float, float] | None:
    major = _number(header, "BMAJ")
    if major > 0:
        minor = _number(header, "BMIN")
        if minor <= 0:
            notes.append("no BMIN: assumed a round beam (--beam overrides)")
        return 3600 * major, 3600 * (minor if minor > 0 else major), _number(header, "BPA") % 180
    if (major := _number(header, "BMMAJ")) > 0:  # GIPSY's cards, in arcsec
        return major, _number(header, "BMMIN", major), _number(header, "BMPA") % 180
    if not any("BMAJ" in line or "restoration" in line for line in header.get("HISTORY", ())):
        return None
    from radio_beam import Beam  # slow to import, and most headers do without

    try:
        beam = Beam.from_fits_history(header)
    except (ValueError, IndexError):
        return None
    if beam is None or not beam.minor > 0:
        return None
    notes.append("took the beam from HISTORY (--beam overrides)")
    major, minor = (float(np.ravel(size.to_value(u.arcsec))[0]) for size in (beam.major, beam.minor))
    return major, minor, float(beam.pa.to_value(u.deg)) % 180

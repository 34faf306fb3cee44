"""The cards of the spectral axis, from what pipelines write to what the FITS standard has."""

import re

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.core.channels import SI_UNITS, interpolate
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header import rest_frames, spectral_table
from cubeflow.core.header.cards import REST_CARDS, axis_unit, number_in, override, text_in
from cubeflow.core.quantities import C_KMS, parse_unit

TYPES = "|".join((*SI_UNITS, "VEL", "FELO"))
_TYPE_OF_UNIT = {"frequency": "FREQ", "length": "WAVELENGTH", "speed": "VELOCITY"}
_FINEST_STEP = 50  # m/s; a bare step below this is more often in km/s
_LONGEST = 0.3  # m; a bare wavelength above this is more often in µm or nm
_SHORTEST = 900  # Å; as a bare wavelength in metres it would be absurd


def mend(
    cards: fits.Header, header: fits.Header, axis: int, notes: list[str], faults: list[str]
) -> np.ndarray | None:
    """Give axis 3 of `cards` the type, unit, frame and rest frequency of the file's `axis`.

    If that axis is a table, gives each channel's value in SI units.
    """
    (written, implied), table = split_unit(text_in(header, f"CTYPE{axis}")), None
    unit = axis_unit(header, axis) or implied
    if rest_hz := _rest_frequency(header):
        cards["RESTFRQ"] = rest_hz
    if written.endswith("-TAB"):
        written, table = written.removesuffix("-TAB"), _table(cards, header, axis)
    if written[:4] in ("", "LINE", "LAMB", "WAVE", "AWAV"):
        written, unit = _wavelengths(cards, header, written, unit, axis, notes)
    name = _standard_type(written, unit, header, axis, notes)
    if name == "FELO":  # even in frequency, and given as optical velocities
        name = "VOPT-F2W" if rest_hz else "VOPT"
    if name[:4] in ("VRAD", "VOPT", "VELO", "ZOPT", "BETA") and name[6:7] == "2" and not rest_hz:
        raise CubeflowError(f"a {name} axis needs a rest frequency: give --rest-frequency")
    if name and (standard := u.Unit(SI_UNITS[name[:4]])) != u.one:
        if unit is None:
            unit = standard
            notes.append(f"no CUNIT{axis}: assumed {unit} {override(f'CUNIT{axis}')}")
            faults += _unclear_unit(cards, header, unit, axis)
        if not unit.is_equivalent(standard):
            raise CubeflowError(f"a {name} axis cannot be in {unit}: give --card CTYPE{axis} or CUNIT{axis}")
        cards.update({key: unit.to(standard) * cards[key] for key in ("CRVAL3", "CDELT3") if key in cards})
        if "CDELT3" not in cards and cards.get("PC3_3", 1) != 1:
            cards["CDELT3"] = unit.to(standard)
        table = None if table is None else table * unit.to(standard)
    cards["CTYPE3"], cards["CUNIT3"] = name, SI_UNITS.get(name[:4], "")
    rest_frames.mend(cards, header, axis, notes)
    return table if name else None


def split_unit(ctype: str) -> tuple[str, u.UnitBase | None]:
    """An axis's type, and the spectral unit that some programs write after it or in its place.

    >>> split_unit("ANGSTROMS"), split_unit("Freq [MHz]"), split_unit("VELO-LSR")
    (('WAVELENGTH', Unit("Angstrom")), ('FREQ', Unit("MHz")), ('VELO-LSR', None))
    """
    for name, text in (("", ctype), *re.findall(r"^(.+?)[ _(\[]+([^)\]]+)", ctype)):
        if (unit := parse_unit(text)) and (kind := type_of_unit(unit)):
            return name.upper() or kind, unit
    return ctype.upper(), None


def type_of_unit(unit: u.UnitBase | None) -> str:
    """The type of axis that a unit implies; empty if it is no spectral one."""
    return next((name for kind, name in _TYPE_OF_UNIT.items() if unit and unit.physical_type == kind), "")


def _table(cards: fits.Header, header: fits.Header, axis: int) -> np.ndarray:
    """Each channel's value in a -TAB axis. `cards` get the first value and step, as if it were linear."""
    index, values = spectral_table.unpacked(header, axis)
    count = int(number_in(header, f"NAXIS{axis}", len(values)))
    places = cards.get("CRVAL3", 0) + _step(cards) * (1 + np.arange(max(count, 2)) - cards.get("CRPIX3", 0))
    rows = interpolate(places[:count], index, np.arange(len(index)))
    if not _step(cards) or rows.min() < -0.5 or rows.max() > len(index) - 0.5:
        raise CubeflowError(
            f"axis {axis} runs past its table of {len(index)} values: check CRVAL{axis} and CRPIX{axis}"
        )
    table = interpolate(places, index, values)
    cards.update(CRVAL3=table[0], CRPIX3=1.0, CDELT3=table[1] - table[0], PC3_3=1.0)
    del cards["PV3_*"]
    return table


def _rest_frequency(header: fits.Header) -> float:
    *frequencies, wavelength = (number_in(header, key) for key in REST_CARDS)
    hz = next((each for each in (*frequencies, wavelength and 1000 * C_KMS / wavelength) if each > 0), 0)
    if hz and not 1e6 <= hz < 1e30:
        cause = "below 1 MHz" if hz < 1e6 else "absurd"
        raise CubeflowError(
            f"the rest frequency, {hz:g} Hz, is {cause}: give it as in --rest-frequency 1.42GHz"
        )
    return hz


def _step(cards: fits.Header) -> float:
    return float(cards.get("CDELT3", 1) * cards.get("PC3_3", 1))


def _wavelengths(
    cards: fits.Header, header: fits.Header, name: str, unit: u.UnitBase | None, axis: int, notes: list[str]
) -> tuple[str, u.UnitBase | None]:
    """The type and unit of an axis that may be in Å, or in their common logarithm as IRAF and SDSS have."""
    is_log = number_in(header, "DC-FLAG") == 1 or name.endswith("-LOG")
    if is_log and unit in (None, u.AA) and np.log10(_SHORTEST) < cards.get("CRVAL3", 0) < 6:
        value, unit = 10 ** cards["CRVAL3"], u.AA
        cards.update(CRVAL3=value, CDELT3=np.log(10) * value * _step(cards), PC3_3=1.0)
        notes.append(f"took CRVAL{axis} and its step as log10 of the wavelength in Angstrom")
        return f"{name[:4] if re.match('(WAVE|AWAV)(-|$)', name) else 'WAVELENGTH'}-LOG", unit
    per_angstrom = u.AA in getattr(parse_unit(text_in(header, "BUNIT")), "bases", ())
    if unit is None and cards.get("CRVAL3", 0) > _SHORTEST and (per_angstrom or name[:4] not in ("", "LINE")):
        notes.append(f"no CUNIT{axis}: assumed Angstrom {override(f'CUNIT{axis}')}")
        return name, u.AA
    return name, unit


def _standard_type(
    name: str, unit: u.UnitBase | None, header: fits.Header, axis: int, notes: list[str]
) -> str:
    """A type of the standard, or FELO; empty for bare channels."""
    if not re.match(TYPES, name):
        name = type_of_unit(unit)
    if name.startswith("WAVEL") and unit in (u.AA, u.nm):
        notes.append(f"assumed wavelengths in air (--card CTYPE{axis}=WAVE makes them vacuum)")
        return "AWAV-LOG" if name.endswith("-LOG") else "AWAV"
    velref = number_in(header, "VELREF")
    if (
        re.fullmatch(r"\w{4}(-(\w2\w|LOG))?", name)
        and name[:4] in SI_UNITS
        and not (name == "VELO" and velref)
    ):
        return name
    if not name.startswith("VEL"):
        return name[:4]
    if not velref:  # as casacore reads it; wcslib takes these as optical
        notes.append(f"assumed radio velocities {override(f'CTYPE{axis}', 'VOPT')}")
    return "VOPT" if 0 < velref < 256 else "VRAD"  # AIPS adds 256 for the radio convention


def _unclear_unit(cards: fits.Header, header: fits.Header, unit: u.UnitBase, axis: int) -> list[str]:
    """A fault if the values of an axis without a unit would be as natural in another than the standard's."""
    is_aips = "VELREF" in header or "ALTRVAL" in header  # programs that write these keep to m/s
    if unit == u.m / u.s and not is_aips and abs(_step(cards)) < _FINEST_STEP:
        value, units = f"a step of {_step(cards):g}", "km/s or m/s"
    elif unit == u.m and cards.get("CRVAL3", 0) > _LONGEST:
        value, units = f"a wavelength of {cards['CRVAL3']:g}", "um, nm or m"
    else:
        return []
    return [f"no CUNIT{axis}, and {value} is ambiguous: give --card CUNIT{axis}={units}"]

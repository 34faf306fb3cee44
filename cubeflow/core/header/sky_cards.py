"""The cards of the sky axes, from what pipelines write to what the FITS standard has."""

import re

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import MOSAIC, axis_unit, number_in, override, text_in

LONGITUDE, LATITUDE = r"RA(-.*)?$|.LON|..LN", r"DEC(-.*)?$|.LAT|..LT"
_DISTORTED = "gives a distortion, which is not applied: resample the cube, or do without it by"
_SYSTEMS = {name: name for name in ("ICRS", "FK5", "FK4", "FK4-NO-E", "GAPPT")}
_SYSTEMS |= {"J2000": "FK5", "B1950": "FK4"}
_IMAGERS = re.compile(r"WSClean|DDFacet|CASA|AIPS", re.IGNORECASE)  # in ORIGIN
_REGRIDDERS = re.compile(
    r"linmos|mosaic|regrid|reproject|mProject|montage|swarp|FLATN|[HO]GEOM|LTESS", re.IGNORECASE
)


def mend(
    cards: fits.Header, header: fits.Header, axes: tuple[int, int, int], notes: list[str], faults: list[str]
) -> None:
    """Give axes 1 and 2 of `cards` the types, units and frame that the file's `header` means."""
    for n, pattern in ((1, LONGITUDE), (2, LATITUDE)):
        key = f"CTYPE{axes[3 - n]}"
        if not re.match(pattern, name := text_in(header, key).upper()):
            cards[f"CTYPE{n}"], cards[f"CUNIT{n}"] = "", ""
            continue
        if len(name) < 8:
            name = name[:4].ljust(5, "-") + "SIN"
            notes.append(f"{key} has no projection: assumed {name} {override(key)}")
        if name.endswith("-SIP") and "A_ORDER" in header:
            faults.append(f"{key} = {name} {_DISTORTED} --card {key}={name[:8]}")
        name = name.removesuffix("-SIP").replace("TPV", "TAN")
        if not (unit := axis_unit(header, axes[3 - n]) or u.deg).is_equivalent(u.deg):
            raise CubeflowError(f"the unit of {key} is {unit}, which is no angle")
        cards[f"CTYPE{n}"], cards[f"CUNIT{n}"] = name, str(unit)
    if cards["CTYPE2"].endswith("TAN") and cards.get("PV2_1"):  # TAN has no parameter: this is SCAMP's TPV
        faults.append(f"PV{axes[1]}_1 {_DISTORTED} --card PV{axes[1]}_1=0")
    if cards["CTYPE2"].endswith("TAN") and "PV2_1" in cards:
        del cards["PV*"]
    _frame(cards, header, notes)


def _frame(cards: fits.Header, header: fits.Header, notes: list[str]) -> None:
    for key in ("LONPOLE", "LATPOLE"):
        if not np.isnan(pole := number_in(header, key, np.nan)):
            cards[key] = pole
    if system := _SYSTEMS.get((text_in(header, "RADESYS") or text_in(header, "RADECSYS")).upper()):
        cards["RADESYS"] = system
    if year := re.search(r"\d{4}(\.\d+)?", f"{text_in(header, 'EQUINOX')} {text_in(header, 'EPOCH')}"):
        cards["EQUINOX"] = float(year[0])
    if cards["CTYPE1"].startswith("RA") and not system and not year:
        notes.append(f"no EQUINOX or RADESYS: assumed ICRS {override('EQUINOX', 1950)}")


def is_pointing(wcs: WCS, header: fits.Header) -> bool:
    """Whether the cube is straight from an imager, which restores one beam in the plane of SIN."""
    if MOSAIC in header:
        if (stated := str(header[MOSAIC]).upper()) not in ("T", "TRUE", "1", "F", "FALSE", "0"):
            raise CubeflowError(f"{MOSAIC} must be T or F, not {header[MOSAIC]!r}")
        return wcs.has_celestial and stated[0] in "F0"
    origin = text_in(header, "ORIGIN")
    is_regridded = any(map(_REGRIDDERS.search, (origin, *header.get("HISTORY", ()))))
    return wcs.wcs.ctype[0].endswith("-SIN") and bool(_IMAGERS.match(origin)) and not is_regridded


def cell_scale_notes(wcs: WCS, header: fits.Header, axes: tuple[int, int, int]) -> list[str]:
    """A note if Miriad's pixels, which shrink as 1 / frequency, move a corner by over half a pixel."""
    kind = wcs.wcs.ctype[2][:4]
    if text_in(header, "CELLSCAL") != "1/F" or kind not in ("FREQ", "VRAD", "VOPT"):
        return []
    ends = [[1, number_in(header, f"NAXIS{n}", 1)] for n in reversed(axes)]
    x, y, z = abs(np.array(ends) - wcs.wcs.crpix[:, None]).max(1)
    whole = wcs.wcs.crval[2] if kind == "FREQ" else 3e8
    with np.errstate(all="ignore"):
        pixels = np.hypot(x, y) * abs(z * wcs.wcs.get_cdelt()[2] * wcs.wcs.get_pc()[2, 2] / whole)
    text = f"CELLSCAL = 1/F is not applied: positions are off by up to {pixels:.1f} pixels (regrid the cube)"
    return [text] if pixels > 0.5 else []

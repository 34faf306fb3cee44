"""The frame of rest of the spectral axis, and the shift into it that AIPS and GIPSY leave to the reader."""

import re

import astropy.units as u
from astropy.io import fits

from cubeflow.core.header.cards import REST_CARDS, number_in, override, text_in
from cubeflow.core.quantities import C_KMS, parse_unit

# The standard's names, and how other spellings of them begin. LSRD must be tried before LSRK.
_SPELLINGS = {"TOPOCENT": "TOPO", "GEOCENTR": "GEO", "BARYCENT": "BAR", "HELIOCEN": "HEL"}
_SPELLINGS |= {"LSRD": "LSD|LSR.?D", "LSRK": "LSR", "GALACTOC": "GAL|GSR", "LOCALGRP": "LOCAL.?GR|LGROUP"}
_SPELLINGS |= {"CMBDIPOL": "CMB", "SOURCE": "SOURCE|REST"}
_AIPS_FRAMES = {"LSR": "LSRK", "HEL": "BARYCENT", "OBS": "TOPOCENT", "LSD": "LSRD"}
_VELREF_FRAMES = dict(enumerate((*_AIPS_FRAMES.values(), "GEOCENTR", "SOURCE", "GALACTOC"), 1))
# km/s: the most by which a telescope moves against the barycentre, and with the Sun's 20 against the LSR
_FASTEST = {"BARYCENT": 31, "LSRK": 51}
_CASA = re.compile(r"CASA|AIPS\+\+", re.IGNORECASE)  # its frequencies are already in the frame of VELREF


def mend(cards: fits.Header, header: fits.Header, axis: int, notes: list[str]) -> None:
    """Give `cards`, whose axis 3 is in SI units, their SPECSYS."""
    written, kind = text_in(header, f"CTYPE{axis}").upper(), cards["CTYPE3"]
    by_velref = _VELREF_FRAMES.get(int(number_in(header, "VELREF")) % 256)
    if stated := (text_in(header, "SPECSYS") or text_in(header, f"SPECSYS{axis}")).upper():
        frame = next((name for name, start in _SPELLINGS.items() if re.match(start, stated)), stated)
    elif kind == "FREQ" and (gipsy := re.fullmatch("FREQ-([OR])(HEL|LSR)", written)):
        frame = _AIPS_FRAMES[gipsy[2]]
        kms = _gipsy_velocity(header, axis)
        if kms is None or not _shift(
            cards, header, frame, kms, cards.get("CRPIX3", 0), gipsy[1] == "R", notes
        ):
            frame = "TOPOCENT"
    elif kind.startswith("V") or _CASA.match(text_in(header, "ORIGIN")):
        frame = by_velref or _AIPS_FRAMES.get(written[5:][-3:], "")
    else:
        frame = _AIPS_FRAMES.get(written[5:][-3:], "")
        has_velocity = kind == "FREQ" and "ALTRVAL" in header and "ALTRPIX" in header
        if has_velocity and frame in ("", "TOPOCENT") and by_velref in _FASTEST:
            kms, pixel = number_in(header, "ALTRVAL") / 1000, number_in(header, "ALTRPIX")
            is_radio = number_in(header, "VELREF") > 256
            frame = by_velref if _shift(cards, header, by_velref, kms, pixel, is_radio, notes) else frame
        elif kind == "FREQ" and not frame and _gipsy_velocity(header, axis) is not None:
            notes.append(
                f"the velocity in DRVAL{axis} or VELR names no frame, and is not applied "
                f"{override(f'CTYPE{axis}', 'FREQ-OHEL')}"
            )
    if frame:
        cards["SPECSYS"] = frame


def _gipsy_velocity(header: fits.Header, axis: int) -> float | None:
    """In km/s, at the reference channel."""
    unit = parse_unit(text_in(header, f"DUNIT{axis}"))
    if f"DRVAL{axis}" in header and unit is not None and unit.is_equivalent(u.km / u.s):
        return float(unit.to(u.km / u.s, number_in(header, f"DRVAL{axis}")))
    return number_in(header, "VELR") / 1000 if "VELR" in header else None


def _shift(
    cards: fits.Header,
    header: fits.Header,
    frame: str,
    kms: float,
    pixel: float,
    is_radio: bool,
    notes: list[str],
) -> bool:
    """Scale topocentric frequencies so that the 1-based `pixel` has this velocity. Gives whether it could.

    The telescope's motion multiplies every frequency by one Doppler factor. A factor that no telescope
    has shows a velocity that has gone stale, as when a cutout moves CRPIX and leaves ALTRPIX.
    """
    step = cards.get("CDELT3", 1) * cards.get("PC3_3", 1)
    observed = cards.get("CRVAL3", 0) + step * (pixel - cards.get("CRPIX3", 0))
    ratio = 1 - kms / C_KMS if is_radio else 1 / max(1 + kms / C_KMS, 1e-9)  # to the rest frequency
    # The velocity belongs to the file's own line, which a user's rest frequency may have replaced.
    for rest_hz in (cards.get("RESTFRQ", 0), *(number_in(header, key) for key in REST_CARDS)):
        if observed > 0 and C_KMS * abs((factor := rest_hz * ratio / observed) - 1) < _FASTEST[frame]:
            cards.update(CRVAL3=factor * cards.get("CRVAL3", 0), CDELT3=factor * cards.get("CDELT3", 1))
            notes.append(
                f"moved the topocentric frequencies by {C_KMS * (1 - factor):+.1f} km/s into {frame}, "
                f"as the header's velocity says {override('SPECSYS', 'TOPOCENT')}"
            )
            return True
    notes.append(
        f"the header's velocity of {kms:g} km/s does not fit its frequencies, and is not applied "
        f"{override('SPECSYS')}"
    )
    return False

"""Beams, as (major FWHM, minor FWHM, position angle) in arcsec and degrees."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import BEAM_CARDS, BEAM_HISTORY, number_in
from cubeflow.core.quantities import positive

CHANNEL_CARD = re.compile(r"(BMAJ|BMIN|BPA)\d+$")


def header_beam(header: fits.Header, notes: list[str]) -> tuple[float, float, float] | None:
    """The one beam that a header gives for all channels."""
    for keys, arcsec in ((BEAM_CARDS, 3600), (("BMMAJ", "BMMIN", "BMPA"), 1)):  # the second are GIPSY's
        if (major := number_in(header, keys[0])) > 0:
            if (minor := number_in(header, keys[1])) <= 0:
                notes.append(f"no {keys[1]}: assumed a round beam (--beam overrides)")
            return arcsec * major, arcsec * (minor if minor > 0 else major), number_in(header, keys[2]) % 180
    # radio-beam takes any line with BMAJ for degrees, and AIPS's tasks also log it in arcsec.
    lines = [("HISTORY", line) for line in header.get("HISTORY", ()) if BEAM_HISTORY.search(line)]
    if not lines or header.get("CASAMBM") is True:
        return None
    from radio_beam import Beam  # slow to import, and most headers do without

    try:
        beam = Beam.from_fits_history(fits.Header(lines))
    except (ValueError, IndexError):
        return None
    if not 0 < beam.minor.value <= beam.major.value < np.inf:
        return None
    notes.append("took the beam from HISTORY (--beam overrides)")
    major, minor = (float(np.ravel(size.to_value(u.arcsec))[0]) for size in (beam.major, beam.minor))
    return major, minor, float(np.nan_to_num(beam.pa.to_value(u.deg))) % 180


def numbered_beams(header: fits.Header) -> np.ndarray | None:
    """The beams in numbered cards: from BMAJ1 in stacks of WSClean's planes, and from BMAJ0 in DDFacet's.

    A channel that has no card gets a beam of zero.
    """
    suffixes = {int(key[4:]): key[4:] for key in header if key.startswith("BMAJ") and CHANNEL_CARD.match(key)}
    numbers = range(0 if 0 in suffixes else 1, max(suffixes, default=0) + 1)
    rows = [[number_in(header, f"{key}{suffixes.get(n, n)}") for key in BEAM_CARDS] for n in numbers]
    return np.multiply(rows, (3600, 3600, 1)) if rows else None


def usable_beams(beams: np.ndarray) -> np.ndarray | None:
    """Each channel's beam, with angles that have a median, and those of flagged channels interpolated."""
    # CASA gives a flagged channel a beam of zero or 1e-38.
    good = np.flatnonzero(np.isfinite(beams).all(axis=1) & (beams[:, :2] > 1e-6).all(axis=1))
    if not len(good):
        return None
    major, minor, angle = beams[good].T
    mean = np.degrees(np.angle(np.exp(2j * np.radians(angle)).sum())) / 2 % 180
    angle = angle + 180 * np.round((mean - angle) / 180)
    return np.stack([np.interp(np.arange(len(beams)), good, each) for each in (major, minor, angle)], axis=1)


def beam_cards(beam: Any) -> dict[str, float]:
    """The header cards for a user's `beam`."""
    if hasattr(beam, "major"):
        beam = (beam.major, beam.minor, beam.pa)
    if isinstance(beam, str):
        beam = beam.split(",")
    parts = list(beam) if isinstance(beam, list | tuple) or np.ndim(beam) else [beam]
    try:
        (angle,) = (u.Quantity(part, u.deg).value for part in parts[2:] or [0])
        sizes = [positive(size, u.arcsec, "beam") / 3600 for size in parts[:2]]
        return {"BMAJ": sizes[0], "BMIN": sizes[-1], "BPA": float(angle)}
    except (TypeError, ValueError, IndexError):
        raise CubeflowError(
            f"beam must be FWHM or MAJOR,MINOR[,ANGLE] in arcsec and degrees, not {beam!r}"
        ) from None

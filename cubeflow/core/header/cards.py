"""A header as text, and the cards of it that bear on a cube."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import astropy.units as u
from astropy.io import fits

from cubeflow.core.errors import CubeflowError
from cubeflow.core.instruments import INSTRUMENT_CARDS
from cubeflow.core.quantities import parse_unit
from cubeflow.core.seeing import FSF_CARD

AXIS_CARD = re.compile(r"(CTYPE|CRVAL|CRPIX|CDELT|CUNIT|CROTA)(\d)$")
MATRIX_CARD = re.compile(r"(PC|CD)0*(\d)(?:_0*|00)(\d)$")
PARAMETER_CARD = re.compile(r"PV(\d)_(\d+)$")
BEAM_HISTORY = re.compile(r"CLEAN +BMAJ=|restoration.*arcsec")  # as AIPS and CASA record a restoring beam
BEAM_CARDS = ("BMAJ", "BMIN", "BPA")
REST_CARDS = ("RESTFRQ", "RESTFREQ", "FREQ0", "RESTWAV")
FRAME_CARDS = ("RADESYS", "RADECSYS", "EQUINOX", "EPOCH")
SCALING_CARDS = ("BSCALE", "BZERO", "BLANK")
MOSAIC = "CFMOSAIC"  # whether the cube was regridded, and is no single pointing
LSF = "CFLSF"  # the line spread, as `--lsf` gives it
_OTHER_CARDS = ("BUNIT", "LONPOLE", "LATPOLE", "DC-FLAG", "CELLSCAL", MOSAIC, LSF, *INSTRUMENT_CARDS)
_REST_FRAME_CARD = re.compile(r"(SPECSYS\d?|VELREF|ALTRVAL|ALTRPIX|VELR|DRVAL\d|DUNIT\d)$")
_COMMENTARY = ("HISTORY", "COMMENT", "")
_MOST_COMMENTARY = 1000  # AIPS writes tens of thousands, and the text travels with every task


def is_read(key: str) -> bool:
    """Whether a card has any bearing on the cube."""
    known = (*BEAM_CARDS, *REST_CARDS, *FRAME_CARDS, *SCALING_CARDS, *_OTHER_CARDS)
    patterns = (AXIS_CARD, MATRIX_CARD, PARAMETER_CARD, FSF_CARD, _REST_FRAME_CARD)
    return key in known or any(pattern.match(key) for pattern in patterns)


def mended(header: fits.Header, keep: Callable[[str], Any] | None = None) -> fits.Header:
    """A copy in which every card can be read, with the first of any that repeat and the last commentary.

    `keep` chooses cards by keyword.
    """
    cards, seen = [], set[str]()
    spare = sum(card.keyword in _COMMENTARY for card in header.cards) - _MOST_COMMENTARY
    with warnings.catch_warnings(action="ignore"):
        for card in (card for card in header.cards if keep is None or keep(card.keyword)):
            try:
                if card.keyword in _COMMENTARY:
                    if (spare := spare - 1) >= 0 and not BEAM_HISTORY.search(card.value):
                        continue
                elif card.keyword in seen:
                    continue
                card.verify("silentfix")
                cards.append(fits.Card.fromstring(card.image))
                seen.add(card.keyword)
            except (fits.VerifyError, ValueError):
                continue
    return fits.Header(cards)


def header_text(header: fits.Header, keep: Callable[[str], Any] | None = None) -> str:
    """The mended header, one card a line."""
    with warnings.catch_warnings(action="ignore"):
        images = [card.image for card in mended(header, keep).cards]
    return "\n".join(line[at : at + 80].rstrip() for line in images for at in range(0, len(line), 80))


def parse_header(text: str) -> fits.Header:
    """The inverse of `header_text`."""
    with warnings.catch_warnings(action="ignore"):
        return fits.Header.fromstring("".join(line.ljust(80) for line in text.splitlines()))


def apply_overrides(header: fits.Header, overrides: Mapping[str, Any]) -> None:
    """Replace cards in place."""
    for key, value in overrides.items():
        rival = f"CD{key[-1]}_{key[-1]}"
        if key.startswith("CDELT") and header.get(rival) and rival not in overrides:
            raise CubeflowError(
                f"card {key} would change nothing, since {rival} holds that step: set it instead"
            )
        try:
            header[key] = value
        except ValueError:
            raise CubeflowError(f"card {key} = {value!r} cannot stand in a FITS header") from None


def number_in(header: fits.Header, key: str, default: float = 0.0) -> float:
    """A card's value. One that is absent, empty or NaN is `default`."""
    try:
        value = default if header.get(key) in (None, "") else float(header[key])
    except (TypeError, ValueError):
        value = math.inf
    if math.isinf(value):
        raise CubeflowError(f"{key} must be a number, not {header[key]!r}")
    return default if math.isnan(value) else value


def text_in(header: fits.Header, key: str) -> str:
    """A card's value; empty if it is absent."""
    return str(header.get(key) or "").strip()


def axis_unit(header: fits.Header, axis: int) -> u.UnitBase | None:
    """The unit of the file's axis, if it states one."""
    if not (text := text_in(header, f"CUNIT{axis}")):
        return None
    if (unit := parse_unit(text)) is None:
        raise CubeflowError(f"CUNIT{axis} = {text!r} is no known unit: give --card CUNIT{axis}=...")
    return unit


def override(key: str, value: object = "...") -> str:
    """How a note on an assumption ends."""
    return f"(--card {key}={value} overrides)"

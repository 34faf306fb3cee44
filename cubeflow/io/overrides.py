"""What a user says of a cube, in place of what its file says."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import astropy.units as u
import xarray as xr

from cubeflow.core.beams import beam_cards
from cubeflow.core.coordinates import spectral_names
from cubeflow.core.cube import BEAM_COORDS, HEADER, as_cube, cards_of
from cubeflow.core.curves import Curve, line_spread
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import LSF, apply_overrides, header_text, is_read, parse_header
from cubeflow.core.header.interpret import interpret
from cubeflow.core.quantities import frequency_hz, parse_unit
from cubeflow.core.seeing import OVERRIDE

_SYNONYMS = {"RESTFREQ": "RESTFRQ", "RADECSYS": "RADESYS", "EPOCH": "EQUINOX"}  # the second is read first


class Overrides(NamedTuple):
    """The HDU and the Stokes plane to read, and the header cards to replace."""

    hdu: int | str | None
    stokes: int | None
    cards: dict[str, Any]

    def applied_to(self, cube: xr.DataArray) -> xr.DataArray:
        """A cube that is already open, with the cards replaced."""
        if not self.cards:
            return cube
        header = parse_header(cards_of(cube))
        apply_overrides(header, self.cards)
        text = header_text(header)
        if interpret(text).axes != interpret(cards_of(cube)).axes:
            raise CubeflowError("these cards would reorder the axes: apply them to the FITS file instead")
        cube = cube.drop_vars(spectral_names(cube))
        cube = as_cube(cube.assign_coords({HEADER: ((), 0, cube[HEADER].attrs | {"cards": text})}))
        if "BMAJ" in self.cards:
            cube = cube.drop_vars(BEAM_COORDS, errors="ignore")
        return cube.assign_attrs(units=self.cards["BUNIT"]) if "BUNIT" in self.cards else cube


def override_cards(
    beam: Any, seeing: Any, rest_frequency: Any, unit: Any, cards: Mapping[str, Any] | None, lsf: Any = None
) -> dict[str, Any]:
    """These arguments of `open_cube`, as header cards."""
    changes = {key.upper(): value for key, value in (cards or {}).items()}
    if unread := [key for key in changes if not is_read(key)]:
        raise CubeflowError(
            f"card {unread[0]} is not one that cubeflow reads, so setting it would change nothing"
        )
    changes = {key: changes[other] for other, key in _SYNONYMS.items() if other in changes} | changes
    if beam is not None:
        changes |= beam_cards(beam)
    if rest_frequency is not None:
        changes["RESTFRQ"] = frequency_hz(rest_frequency, "rest_frequency")
    if unit is not None:
        if (parsed := parse_unit(str(unit))) is None:
            raise CubeflowError(f"unit {unit!r} is not known; examples are Jy/beam, mJy/beam and K")
        changes["BUNIT"] = parsed.to_string()
    if seeing is not None:
        changes[OVERRIDE] = _card_of(Curve.of(seeing, u.arcsec, "seeing"))
    if lsf is not None:
        changes[LSF] = _card_of(line_spread(lsf))
    return changes


def _card_of(curve: Curve) -> float | str:
    return curve.widths[0] if len(curve.widths) == 1 else str(curve)

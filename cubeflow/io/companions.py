"""The variance, the bad-voxel flags and the seeing that an optical FITS file keeps beside its cube."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.model.quantities import parse_unit
from cubeflow.model.seeing import OVERRIDE, Seeing

# The power of each extension that gives a variance.
_POWERS = {
    **dict.fromkeys(("STAT", "VAR", "VARIANCE"), 1),
    **dict.fromkeys(("ERR", "ERROR", "SIGMA", "NOISE", "UNCERT"), 2),
    "IVAR": -1,
}
_DATA = re.compile(r"(.*?)(DATA|SCI|FLUX|PRIMARY|^)$")
_SMALL_UNIT = u.Unit("1e-20 erg / (s cm2 Angstrom)")


def find_companions(hdus: fits.HDUList, index: int) -> tuple[tuple[int, int] | None, int | None]:
    """The (index, power) of a cube's variance, and the index of its flags. Their names share its prefix."""
    if not (match := _DATA.match(hdus[index].name.upper())):
        return None, None
    kinds = {
        hdu.name.upper().removeprefix(match[1]): at
        for at, hdu in reversed(list(enumerate(hdus)))
        if hdu.is_image and hdu.shape == hdus[index].shape and hdu.name.upper().startswith(match[1])
    }
    variance = next(((kinds[name], power) for name, power in _POWERS.items() if name in kinds), None)
    return variance, kinds.get("DQ")


def variance_unit(text: str) -> tuple[float, str]:
    """A factor that keeps squared errors in the unit `text` within float32, and the variance's unit."""
    if not (unit := parse_unit(text)):
        return 1.0, ""
    if unit.is_equivalent(_SMALL_UNIT) and unit.to(_SMALL_UNIT) > 1e10:
        return unit.to(_SMALL_UNIT), (_SMALL_UNIT**2).to_string()
    return 1.0, (unit**2).to_string()


def seeing_cards(hdus: fits.HDUList, header: fits.Header) -> dict[str, Any]:
    """The FSF cards for the fields that a cube covers, from its own header or the primary one."""
    if OVERRIDE in header:
        return {}
    fields: list[int] = []
    if "FIELDMAP" in hdus and hdus["FIELDMAP"].is_image and hdus["FIELDMAP"].shape:
        bits = int(np.bitwise_or.reduce(hdus["FIELDMAP"].data.astype("int64"), axis=None))
        fields = [field for field in range(1, 63) if bits >> field & 1]
    seeing = Seeing.from_cards(fits.Header({**_fsf(hdus[0].header), **_fsf(header)}), fields)
    return {} if seeing is None else seeing.cards()


def _fsf(header: fits.Header) -> dict[str, Any]:
    return dict(header["FSF*"])

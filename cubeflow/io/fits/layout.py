"""Which HDU holds a file's cube, and the cards and beams that the others add to it."""

import math
import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.core.beams import numbered_beams, usable_beams
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import (
    BEAM_CARDS,
    FRAME_CARDS,
    REST_CARDS,
    SCALING_CARDS,
    is_read,
    mended,
    number_in,
)
from cubeflow.core.instruments import INSTRUMENT_CARDS
from cubeflow.core.quantities import parse_unit
from cubeflow.io.fits.companions import OTHER_NAMES

_NOT_DATA = re.compile(rf"(.*[\W_])?({'|'.join(OTHER_NAMES)})$")
_INHERITED = (BEAM_CARDS, REST_CARDS, FRAME_CARDS, ("SPECSYS", "SPECSYS3"), ("BUNIT",))


def _is_cube(hdu: Any) -> bool:
    return bool(hdu.is_image and len(hdu.shape) >= 3 and math.prod(hdu.shape))


def choose_hdu(hdus: fits.HDUList, name: int | str | None) -> int:
    """The cube of that name or number; else the first that is not named as errors, flags or weights."""
    cubes = {}
    for index, hdu in enumerate(hdus):  # lazily, since passing an HDU in a packed file unpacks it
        if _is_cube(hdu):
            found = cubes[index] = hdu.name.upper()
            if not _NOT_DATA.match(found) if name is None else str(name).upper() in (str(index), found):
                return index
    if name is not None:
        raise CubeflowError(f"hdu {name!r} is not a cube in this file; its cubes are {cubes}")
    if cubes:
        return min(cubes)
    if isinstance(hdus[0], fits.GroupsHDU):
        raise CubeflowError("it holds visibilities, and no cube: image them first")
    shapes = [hdu.shape for hdu in hdus if hdu.is_image and hdu.shape][:5]
    raise CubeflowError(
        f"no HDU holds a cube; the images have shapes {shapes}" if shapes else "no image data"
    )


def full_header(hdus: fits.HDUList, index: int) -> fits.Header:
    """An HDU's header, with what only the primary one says of its beam, line, frames, unit or setup."""
    header = mended(hdus[index].header)
    if not index or hdus[0].shape not in ((), hdus[index].shape):
        return header
    # If the primary HDU holds a cube too, its unit is that cube's.
    own = (*SCALING_CARDS, "BUNIT") if hdus[0].shape else SCALING_CARDS
    primary = mended(hdus[0].header, lambda key: is_read(key) and key not in own)
    for group in (*_INHERITED, *zip(sorted(INSTRUMENT_CARDS))):
        if not any(key in header for key in group):
            header.update({key: primary[key] for key in group if key in primary})
    if "CTYPE1" not in header:
        header.update({key: primary[key] for key in primary if key not in header})
    return header


def channel_beams(
    hdus: fits.HDUList, header: fits.Header, channels: int, stokes: int, notes: list[str]
) -> np.ndarray | None:
    """Each channel's beam, from CASA's table or from numbered cards, if the beam varies."""
    has_table = header.get("CASAMBM") is not False and "BEAMS" in hdus
    beams = _beam_table(hdus["BEAMS"], stokes) if has_table else numbered_beams(header)
    has_one = number_in(header, "BMAJ") > 0
    if beams is None:
        if header.get("CASAMBM") is True and has_one:
            notes.append("CASAMBM promises a BEAMS table, and there is none: took BMAJ for every channel")
        return None
    if len(beams) and (beams == beams[0]).all():
        beams = np.tile(beams[0], (channels, 1))
    if len(beams) == channels:
        return usable_beams(beams)
    problem = f"there are beams for {len(beams)} channels, and the cube has {channels}"
    if not has_one:
        raise CubeflowError(f"{problem}: give --beam")
    notes.append(f"{problem}: took BMAJ for every channel (--beam overrides)")
    return None


def _beam_table(table: Any, stokes: int) -> np.ndarray:
    try:
        names = [name.upper() for name in table.columns.names]
        rows = table.data[table.data["POL"] == stokes] if "POL" in names else table.data
        rows = rows[np.argsort(rows["CHAN"])] if "CHAN" in names else rows
        columns = [
            u.Quantity(rows[key], parse_unit(table.columns[key].unit or str(unit)), float).to_value(unit)
            for key, unit in zip(BEAM_CARDS, (u.arcsec, u.arcsec, u.deg), strict=True)
        ]
        return np.stack(columns, axis=1).reshape(len(rows), 3)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise CubeflowError(f"the BEAMS table is damaged or truncated ({error}): give --beam") from None

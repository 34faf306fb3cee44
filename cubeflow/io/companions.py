"""Which HDU holds a file's cube, and what the others add: cards, beams, a variance and flags."""

import math
import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.model.beams import numbered_beams, usable_beams
from cubeflow.model.cards import (
    BEAM_CARDS,
    FRAME_CARDS,
    REST_CARDS,
    SCALING_CARDS,
    is_read,
    mended,
    number_in,
    text_in,
)
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import LINE_FLUX
from cubeflow.model.quantities import parse_unit
from cubeflow.model.seeing import FSF_CARD, OVERRIDE, Seeing

# The power of an extension that gives a variance: by its name, by ESO's HDUCLAS3, or by astropy's UTYPE.
_POWERS = {
    **dict.fromkeys(("STAT", "VAR", "VARIANCE"), 1),
    **dict.fromkeys(("ERR", "ERRS", "ERROR", "SIG", "SIGMA", "NOISE", "UNCERT"), 2),
    "IVAR": -1,
}
_STATED_POWERS = {"MSE": 1, "RMSE": 2, "INVMSE": -1, "INVRMSE": -2}
_STATED_POWERS |= {"VarianceUncertainty": 1, "StdDevUncertainty": 2, "InverseVariance": -1}
_FLAGS = ("DQ", "QUAL", "BADPIX", "BPM")
_DATA = re.compile(r"(.*?)(DATA|SCI|FLUX|PRIMARY|^)$")
_NOT_DATA = re.compile(rf"(.*[\W_])?({'|'.join((*_POWERS, *_FLAGS))}|MASK|FLAGS|WEIGHTS?|WHT|WMAP)$")
_INHERITED = (BEAM_CARDS, REST_CARDS, FRAME_CARDS, ("SPECSYS",), ("BUNIT",))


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
    """An HDU's header, with what only the primary one says of its beam, line, frames, unit or axes."""
    header = mended(hdus[index].header)
    primary = mended(hdus[0].header) if index else header
    if not index or hdus[0].shape not in ((), hdus[index].shape):
        return header
    axes = tuple(key for key in primary if is_read(key) and key not in SCALING_CARDS)
    for group in _INHERITED if not hdus[0].shape else _INHERITED[:-1]:
        if not any(key in header for key in group):
            header.update({key: primary[key] for key in group if key in primary})
    if "CTYPE1" not in header:
        header.update({key: primary[key] for key in axes if key not in header and key != "BUNIT"})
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


def find_companions(hdus: fits.HDUList, index: int) -> tuple[tuple[int, int] | None, int | None]:
    """The (index, power) of a cube's variance, and the index of its flags.

    Their names share the cube's prefix, or stand in its cards ERRDATA and QUALDATA.
    """
    cube = hdus[index]
    header, match = mended(cube.header), _DATA.match(cube.name.upper())
    alike = {
        hdu.name.upper(): at
        for at, hdu in reversed(list(enumerate(hdus)))
        if hdu.is_image and hdu.shape == cube.shape and at != index
    }
    named = (
        {name.removeprefix(match[1]): at for name, at in alike.items() if name.startswith(match[1])}
        if match
        else {}
    )
    kind = next((name for name in _POWERS if name in named), "")
    # Elsewhere a MASK may mark the sources, but in astropy's and SDSS's layouts it marks bad voxels.
    flag_names = (*_FLAGS, "MASK") if kind in ("UNCERT", "IVAR") else _FLAGS
    flags = next((named[name] for name in flag_names if name in named), None)
    flags = alike.get(text_in(header, "QUALDATA").upper() or None, flags)
    if (at := named.get(kind or None, alike.get(text_in(header, "ERRDATA").upper() or None))) is None:
        return None, flags
    own = mended(hdus[at].header)
    power = _STATED_POWERS.get(text_in(own, "HDUCLAS3")) or _STATED_POWERS.get(text_in(own, "UTYPE"))
    return (at, power or _POWERS.get(kind, 2)), flags


def variance_unit(text: str) -> tuple[float, str]:
    """A factor that keeps squared errors in the unit `text` within float32, and the variance's unit."""
    if not (unit := parse_unit(text)):
        return 1.0, ""
    usual, density = LINE_FLUX / u.AA, u.spectral_density(6000 * u.AA)
    cells = (unit * cell for cell in (u.one, u.pix, u.arcsec**2))
    flux = next((each for each in cells if each.is_equivalent(usual, density)), usual)
    exponent = round(np.log10(flux.to(usual, 1, density)))
    factor = 10.0**exponent if 10 < abs(exponent) < 100 else 1.0
    return factor, (u.CompositeUnit(1 / factor, [unit], [1]) ** 2).to_string()


def with_seeing(hdus: fits.HDUList, header: fits.Header) -> fits.Header:
    """The header with one set of FSF cards, its own or the primary's, for the fields that the cube covers."""
    seeing, fields = None, list[int]()
    if OVERRIDE not in header:
        if "FIELDMAP" in hdus and hdus["FIELDMAP"].is_image and hdus["FIELDMAP"].shape:
            bits = int(np.bitwise_or.reduce(hdus["FIELDMAP"].data.astype("int64"), axis=None))
            fields = [field for field in range(1, 63) if bits >> field & 1]
        seeing = Seeing.from_cards(fits.Header({**mended(hdus[0].header)["FSF*"], **header["FSF*"]}), fields)
    header = without_seeing(header)
    header.update({} if seeing is None else seeing.cards())
    return header


def without_seeing(header: fits.Header) -> fits.Header:
    """The header without FSF cards."""
    return fits.Header([card for card in header.cards if not FSF_CARD.match(card.keyword)])

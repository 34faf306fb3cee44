"""The variance, the bad-voxel flags and the seeing that an optical FITS file keeps beside its cube."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.header.cards import mended, text_in
from cubeflow.core.instruments import ANY_BIT, Instrument
from cubeflow.core.quantities import parse_unit
from cubeflow.core.seeing import FSF_CARD, OVERRIDE, Seeing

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
OTHER_NAMES = (*_POWERS, *_FLAGS, "MASK", "FLAGS", "WEIGHT", "WEIGHTS", "WHT", "WMAP")  # never the data's


def find_companions(
    hdus: fits.HDUList, index: int, instrument: Instrument
) -> tuple[tuple[int, int] | None, dict[int, int]]:
    """The (index, power) of a cube's variance, and the bits of bad voxels by the index of each cube of flags.

    Their names share the cube's prefix, or stand in its cards ERRDATA and QUALDATA.
    """
    cube = hdus[index]
    alike = {
        hdu.name.upper(): at
        for at, hdu in reversed(list(enumerate(hdus)))
        if hdu.is_image and hdu.shape == cube.shape and at != index and hdu.name
    }
    match, named = _DATA.match(cube.name.upper()), dict[str, int]()
    if match:
        named = {name.removeprefix(match[1]): at for name, at in alike.items() if name.startswith(match[1])}
    errors, flags = (alike.get(name.upper()) for name in _texts(cube, "ERRDATA", "QUALDATA"))
    kind = next((name for name in (instrument.errors, *_POWERS) if name and name in named), "")
    # Elsewhere a MASK may mark the sources, but in astropy's and SDSS's layouts it marks bad voxels.
    flag_names = (*_FLAGS, "MASK") if kind in ("UNCERT", "IVAR") else _FLAGS
    flags = next((named[name] for name in flag_names if name in named), flags)
    bits = {named[name]: bad for name, bad in instrument.flags.items() if name in named}
    bits = bits or ({} if flags is None else {flags: ANY_BIT})
    if (errors := named[kind] if kind else errors) is None:
        return None, bits
    stated = (_STATED_POWERS.get(text) for text in _texts(hdus[errors], "HDUCLAS3", "UTYPE"))
    return (errors, next(filter(None, stated), _POWERS.get(kind, 2))), bits


def _texts(hdu: Any, *keys: str) -> list[str]:
    header = mended(hdu.header, keys.__contains__)
    return [text_in(header, key) for key in keys]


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
        seeing = Seeing.from_cards(
            fits.Header({**mended(hdus[0].header, FSF_CARD.match), **header["FSF*"]}), fields
        )
    header = mended(header, lambda key: not FSF_CARD.match(key))
    header.update({} if seeing is None else seeing.cards())
    return header

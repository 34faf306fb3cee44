"""A spectral axis that is a table of values (-TAB), as in JWST's cubes of several bands.

A file keeps the table in an extension. Here it is packed into a card, which goes wherever the header does.
"""

import base64
import zlib
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.errors import CubeflowError

CARD, EXTENSION = "CFTABLE", "WCS-TABLE"
_GAP = 1.5  # a step this many times the steps on both sides of it skips channels


def packed(values: np.ndarray, index: np.ndarray | None = None) -> str:
    """The card's text. `index` is the standard's indexing vector, which is 1, 2, ... by default."""
    rows = np.array([np.arange(1, len(values) + 1) if index is None else index, values], "<f8")
    return base64.b64encode(zlib.compress(rows.tobytes())).decode()


def unpacked(header: fits.Header, axis: int) -> np.ndarray:
    """The index and the values in a header's card."""
    try:
        rows = np.frombuffer(zlib.decompress(base64.b64decode(header[CARD])), "<f8").reshape(2, -1)
    except (KeyError, TypeError, ValueError, zlib.error):
        raise CubeflowError(
            f"CTYPE{axis} = {header[f'CTYPE{axis}']} is a table of values, and the table is missing: "
            "open the FITS file that has it"
        ) from None
    if not all(map(_is_monotonic, rows)):
        raise CubeflowError(f"the table of axis {axis} must have two values or more, which only rise or fall")
    return rows


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(len(steps) and np.isfinite(steps).all() and ((steps > 0).all() or (steps < 0).all()))


def is_smooth(values: np.ndarray) -> bool:
    """Whether values can be the centres of adjoining channels: their step may change, but none is skipped."""
    if not _is_monotonic(values):
        return False
    steps = np.pad(abs(np.diff(values)), 1, "reflect")
    return not (steps[1:-1] > _GAP * np.maximum(steps[:-2], steps[2:])).any()


def column_name(kind: str) -> str:
    """Of the values in the extension, for an axis of this FITS type. JWST's readers look for this name."""
    return "wavelength" if kind[:4] in ("WAVE", "AWAV") else "values"


class TabulatedWCS(WCS):
    """A WCS with a table on its third axis, which astropy's own cannot pickle."""

    def __reduce__(self) -> Any:
        if not self.wcs.tab:
            return super().__reduce__()
        return tabulated, (self.to_header(), self.wcs.tab[0].coord.ravel())


def tabulated(cards: fits.Header, values: np.ndarray) -> WCS:
    """The WCS of three-axis `cards`, with a value in the unit CUNIT3 for each channel."""
    name, count = column_name(cards["CTYPE3"]), len(values)
    header = cards.copy()
    header.update(CTYPE3=f"{cards['CTYPE3'][:4]}-TAB", PS3_0=EXTENSION, PS3_1=name)
    header.update(dict.fromkeys(("CRPIX3", "CRVAL3", "CDELT3", "PC3_3"), 1.0))
    column = fits.Column(name, f"{count}D", cards.get("CUNIT3"), dim=f"(1,{count})", array=[values[:, None]])
    table = fits.BinTableHDU.from_columns([column], name=EXTENSION)
    return TabulatedWCS(header, fits.HDUList([fits.PrimaryHDU(), table]))

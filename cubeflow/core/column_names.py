"""The columns of users' tables: what they are called, and the numbers in them."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import FK5, ICRS
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_frames import sky_frame_named

# Our name: those that other catalogues use, in lower case and without punctuation.
_NAMES = {
    "id": "objid sourceid number",
    "name": "object objectname objname sourcename target",
    **dict.fromkeys(("x", "y", "z", "radius", "size", "width", "w20", "hi_size", "pa", "snr", "line"), ""),
    **dict.fromkeys(("x_min", "x_max", "y_min", "y_max", "major", "w50"), ""),
    "comment": "comments note notes remark remarks",
    "channel": "chan",
    "ra": "raj2000 ra2000 raicrs radeg rightascension alphaj2000",
    "dec": "de decl dej2000 decj2000 dec2000 deicrs dedeg decdeg declination deltaj2000",
    "l": "glon",
    "b": "glat",
    "freq": "frequency centralfreq",
    "wavelength": "lambda lbda wave",
    "velocity": "v vel cz vopt vhel vhelio vsys hrv",
    "v_rad": "",
    "redshift": "zspec specz zhel zhelio",
    "flux": "linefluxintegral",
}
_KEYS = {name: ours for ours, others in _NAMES.items() for name in (ours.replace("_", ""), *others.split())}


def known_as(name: str) -> str | None:
    """Our name for a column, if it has one.

    >>> known_as("_RAJ2000"), known_as("z_spec"), known_as("colour")
    ('ra', 'redshift', None)
    """
    return _KEYS.get(re.sub(r"[\W_]", "", name.lower()))


def columns_of(table: Table) -> dict[str, Any]:
    """The columns that have one of our names. That name itself comes before any other, and then the first."""
    names = sorted(table.colnames, key=lambda name: name.strip().lower() not in _NAMES)
    return {ours: table[name] for name in reversed(names) if (ours := known_as(name))}


def numbers_in(column: Any, name: str, unit: u.UnitBase, *, gaps: bool = False) -> np.ndarray:
    """A column's values in `unit`, which it is taken to have if it names none. With `gaps`, those are NaN."""
    values = np.empty(len(column))
    for row, value in enumerate(getattr(column, "value", column).tolist()):
        try:
            values[row] = np.nan if value is None else float(value)
        except (TypeError, ValueError):
            values[row] = np.inf
        if np.isinf(values[row]) or (np.isnan(values[row]) and not gaps):
            shown = "empty" if value is None else repr(value)
            raise CubeflowError(f"the {name} of source {row + 1} must be a finite number, and is {shown}")
    try:
        return values * u.Unit(column.unit or unit).to(unit)
    except ValueError:
        raise CubeflowError(f"{name} is in {column.unit}, which does not convert to {unit}") from None


def named_frame(text: str) -> Any:
    """The frame that `meta["sky_frame"]` names, or None if it is within 0.03 arcsec of FK5 J2000."""
    if (frame := sky_frame_named(text)) is None:
        raise CubeflowError(
            f"sky_frame {text!r} cannot be converted to J2000; ICRS, FK5, FK4 and Galactic can"
        )
    return None if isinstance(frame, ICRS) or frame.is_equivalent_frame(FK5()) else frame

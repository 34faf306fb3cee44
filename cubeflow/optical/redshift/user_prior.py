"""Read the user's range of redshifts and list of lines."""

import os
from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.column_names import numbers_in
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.line_list import REST, air_to_vacuum, centroid_of
from cubeflow.core.options import spelled
from cubeflow.core.quantities import C_KMS
from cubeflow.io.tables.positions import as_table, line_named
from cubeflow.io.tables.read import all_columns
from cubeflow.optical.redshift.prior import USUAL, ListedLine, Prior

MOST_LINES = 200
_SAME_KMS = 120  # air and vacuum differ by 83 km/s, so either gives a known line
_BAND = (500, 1e6)  # Å


def read_prior(options: Mapping[str, Any]) -> Prior:
    """From the options `redshift_range` and `line_list`, of which either may be absent or None."""
    ends, source = options.get("redshift_range"), options.get("line_list")
    try:
        listed = () if source is None else _lines(source)
    except CubeflowError as error:
        raise SettingError(f"{spelled('line_list')}: {error}") from None
    return Prior(USUAL.redshifts if ends is None else _range(ends), listed)


def _range(ends: Any) -> tuple[float, float]:
    try:
        low, high = map(float, ends.split(",") if isinstance(ends, str) else ends)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -1 < low < high or high < 0:
        raise SettingError(f"{spelled('redshift_range')} must be LOW,HIGH, such as 2.9,6.7, not {ends!r}")
    # A nearby galaxy may be approaching, so a range from 0 has no lower end.
    return low or -np.inf, high


def _lines(source: Any) -> tuple[ListedLine, ...]:
    """From a table, or a sequence of names and wavelengths."""
    if isinstance(source, list | tuple) and not any(isinstance(each, Mapping) for each in source):
        source = {"name": [str(each) for each in source]}
    elif isinstance(source, str | os.PathLike) and "." not in str(source):
        raise CubeflowError(f"it takes a table's file or a Python list, and {str(source)!r} is neither")
    table = as_table(source)
    if not 0 < len(table) <= MOST_LINES:
        raise CubeflowError(f"it must hold 1 to {MOST_LINES} lines, and holds {len(table):,}")
    lines: dict[str, ListedLine] = {}
    for row, (name, rest, strength) in enumerate(zip(*_columns(table), strict=True), 1):
        if not strength > 0:
            raise CubeflowError(f"the strength of line {row} must be positive")
        line = ListedLine(*_identified(name, rest), float(strength))
        if lines.setdefault(line.name, line).rest != line.rest:
            raise CubeflowError(f"two lines are named {line.name!r}: add the wavelength to their names")
    return tuple(lines.values())


def _columns(table: Table) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Names, vacuum wavelengths or NaN, and strengths."""
    columns, gaps = all_columns(table), np.full(len(table), np.nan)
    names = columns.get("line", columns.get("name"))
    if names is None and not {"wavelength", "wavelength_air"} & set(columns):
        raise CubeflowError(f"it needs a column name, wavelength or wavelength_air, and has {table.colnames}")
    vacuum, air, strengths = (
        numbers_in(columns[key], key, unit, gaps=True) if key in columns else gaps
        for key, unit in (("wavelength", u.AA), ("wavelength_air", u.AA), ("strength", u.one))
    )
    texts = [""] * len(table) if names is None else [str(name or "").strip() for name in names.tolist()]
    return texts, np.where(np.isnan(vacuum), air_to_vacuum(air), vacuum), np.nan_to_num(strengths, nan=1)


def _identified(name: str, rest: float) -> tuple[str, float]:
    """A line's name and wavelength: cubeflow's own, if it knows the line."""
    if np.isnan(rest):
        if not name.replace(".", "", 1).isdecimal():
            return (known := line_named(name)), centroid_of(known)
        name, rest = "", float(name)
    if not _BAND[0] < rest < _BAND[1]:
        raise CubeflowError(f"{rest:g} Å is no line's wavelength; a heading can give a unit: wavelength [um]")
    apart = {known: C_KMS * np.min(abs(np.log(np.divide(rests, rest)))) for known, rests in REST.items()}
    if apart[known := min(apart, key=apart.__getitem__)] < _SAME_KMS:
        return known, centroid_of(known)
    if name in REST:
        raise CubeflowError(f"{name} lies at {centroid_of(name):.1f} Å, and not at {rest:g}")
    return name or f"{rest:.1f}", float(rest)

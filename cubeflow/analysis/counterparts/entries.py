"""Read a user's catalogue of possible counterparts."""

import logging
import re
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.analysis.counterparts.likelihood import Places
from cubeflow.core.column_names import columns_of, known_as, numbers_in
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import on_sphere
from cubeflow.io.tables.positions import KMS, sky_of
from cubeflow.io.tables.read import key_of

log = logging.getLogger("cubeflow")
_MAGNITUDE = re.compile(r"magnitude|(\w{1,2}_?)?mag(_?\w{1,4})?")
_LEAST_REDSHIFT = -0.01  # catalogues write -1 or -99 for none


class Entries(NamedTuple):
    """What matching needs of a list."""

    names: np.ndarray
    ra: np.ndarray  # ICRS, in degrees
    dec: np.ndarray
    places: Places
    magnitudes: np.ndarray


def entries_of(table: Table, magnitude: str | None) -> Entries:
    """`magnitude` names a column; by default the first that is named like one serves."""
    columns = columns_of(table)
    if (
        sky := next((pair for pair in (("ra", "dec"), ("l", "b")) if set(pair) <= set(columns)), None)
    ) is None:
        raise CubeflowError(f"counterparts need ra and dec, or l and b; this list has {table.colnames}")
    position, (redshift, error, used) = sky_of(table, sky).icrs, _redshifts(table, columns)
    labels = columns.get("name", columns.get("id", np.zeros(len(table), str)))
    labels = np.ma.filled(np.ma.asarray(labels).astype(str), "")
    names = np.where(labels == "", np.char.add("row ", np.arange(1, len(table) + 1).astype(str)), labels)
    magnitudes = np.full(len(table), np.nan)
    if (name := _magnitude_column(table, magnitude)) is not None:
        magnitudes, used = numbers_in(table[name], name, table[name].unit or u.one, gaps=True), [*used, name]
        magnitudes[abs(magnitudes) > 50] = np.nan  # as 99 is
    log.info("matched by %s", ", ".join([*sky, *used]))
    ra, dec = position.ra.deg, position.dec.deg
    return Entries(
        names, ra, dec, Places(on_sphere(ra, dec), redshift, C_KMS * error / (1 + redshift)), magnitudes
    )


def _redshifts(table: Table, columns: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """From the first column that gives each entry one, with any error; and the columns' names."""
    given: dict[str, Any] = {
        name: columns[name] for name in ("redshift", "velocity", "v_rad") if name in columns
    }
    if "z" in columns and not {"x", "y"} <= set(columns):  # beside those it is a channel
        given["z"] = columns["z"]
    given |= {
        name: table[name] for name in table.colnames if re.fullmatch("z_?ph(ot)?|photo?_?z", key_of(name))
    }
    redshift, error, used = np.full(len(table), np.nan), np.zeros(len(table)), []
    for name, column in given.items():
        unit, scale = (KMS, C_KMS) if name in ("velocity", "v_rad") else (u.one, 1)
        values = numbers_in(column, name, unit, gaps=True) / scale
        values = values / (1 - values) if name == "v_rad" else values
        if name == "z" and len(known := values[values > 0]) and np.median(known) > 10:
            continue  # the magnitude in that band
        errors = np.zeros(len(table)) if known_as(name) else 0.05 * (1 + values)  # a photometric one's
        own = key_of(column.name)
        for other in table.colnames:
            if key_of(other) in (f"{own}_err", f"{own}err", f"{own}_error", f"e_{own}", f"err_{own}"):
                stated = numbers_in(table[other], other, unit, gaps=True) / scale
                errors = np.where(stated > 0, stated, errors)
        taken = np.isnan(redshift) & (values > _LEAST_REDSHIFT) & (values != 0)
        redshift[taken], error[taken] = values[taken], errors[taken]
        used.append(column.name)
    return redshift, error, used


def _magnitude_column(table: Table, wanted: str | None) -> str | None:
    keys = {key_of(name): name for name in reversed(table.colnames)}
    if wanted is None:
        named = (name for name in table.colnames if _MAGNITUDE.fullmatch(key_of(name)))
        return next((name for name in named if not re.search("^e_|err", key_of(name))), None)
    if key_of(wanted) not in keys and wanted != "none":
        raise SettingError(
            f"magnitude must be none or one of the list's columns {table.colnames}, not {wanted!r}"
        )
    return keys.get(key_of(wanted))

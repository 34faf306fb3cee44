"""The frame that a table states for its right ascensions and declinations."""

from typing import IO

from astropy.io import votable
from astropy.table import Table

from cubeflow.core.column_names import columns_of
from cubeflow.core.errors import CubeflowError

_EQUINOX = {"FK4": "1950", "FK5": "2000"}


def frame_of(table: Table) -> str:
    """As `meta["sky_frame"]` has it, from there, a column of that name or FITS cards; empty if unstated."""
    if "sky_frame" in table.colnames:
        stated = {str(each).strip() for each in table["sky_frame"].tolist() if each}
        if len(stated) > 1:
            raise CubeflowError(f"a table must have one sky_frame, and this has {sorted(stated)}")
        if stated:
            return stated.pop()
    meta = table.meta
    return str(
        meta.get("sky_frame") or meta.get("SKYFRAME") or _named(meta.get("RADESYS"), meta.get("EQUINOX"))
    )


def _named(system: str | None, equinox: str | float | None) -> str:
    if (system := str(system).removeprefix("eq_")) not in _EQUINOX:
        return ""
    return f"{system} {float(str(equinox or _EQUINOX[system]).lstrip('BJ')):g}"


def read_votable(file: IO[bytes]) -> Table:
    """The first table, in the frame of the COOSYS that its right ascension refers to."""
    document = votable.parse(file)
    if (element := next(document.iter_tables(), None)) is None:
        raise CubeflowError("it holds no table")
    table = element.to_table(use_names_over_ids=True)
    if (ra := columns_of(table).get("ra")) is not None:
        reference = element.fields[table.colnames.index(ra.name)].ref
        for system in document.iter_coosys():
            if reference == system.ID:
                table.meta["sky_frame"] = _named(system.system, system.equinox)
    return table

"""Stack the tables of several runs, with one row for each source."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from astropy.table import Column, MaskedColumn, Table, TableMergeError, vstack

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column
from cubeflow.radio.lines.identify import identify_lines
from cubeflow.radio.measure.flag_names import name_flags
from cubeflow.run.joint.sightings import Sightings
from cubeflow.run.result import Result

_AS_ICRS = ("ICRS", "FK5 2000")  # they differ by 0.03 arcsec at most
_DESCRIPTIONS = {
    "cube": "The cube in which it was measured, and whose pixels x, y and z count",
    "cube_id": "Its id in that cube's own run",
    "seen_in": "Every cube in which it was seen",
}


def check_alike(cubes: Mapping[str, tuple[str, Mapping[str, Any]]]) -> None:
    """Refuse cubes whose coordinates mean different things. Each has its domain and a catalogue's `meta`."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name, (domain, meta) in cubes.items():
        if not (frame := meta.get("sky_frame")):
            raise CubeflowError(f"{name} has no sky coordinates, by which to match its sources")
        found["kinds of cube"].setdefault(domain, name)
        found["frames on the sky"].setdefault(_AS_ICRS[0] if frame in _AS_ICRS else frame, name)
        if domain == "radio" and (rest := meta.get("spectral_frame")):
            found["frames of rest"].setdefault(rest, name)
    for what, names in found.items():
        if len(names) > 1:
            listed = ", ".join(f"{name} is {value}" for value, name in names.items())
            remedy = (
                ""
                if what == "kinds of cube"
                else "; regrid the cubes to one, as with CASA's imreframe or imregrid"
            )
            raise CubeflowError(f"the {what} differ: {listed}{remedy}")


def joint_tables(runs: Mapping[str, Result], seams: Collection[str]) -> dict[str, Table | None]:
    """The tables of the joint result, by their names in a `Result`. `seams` names those among the runs."""
    is_radio = next(iter(runs.values())).domain == "radio"
    catalogs = {name: run.catalog for name, run in runs.items()}
    if is_radio:  # those of earlier releases name no line
        catalogs = {
            n: each if "line" in each.colnames else identify_lines(each) for n, each in catalogs.items()
        }
    catalog = _once_each(runs, catalogs, seams)
    assert catalog is not None
    catalog.meta = _joint_meta([run.catalog.meta for run in runs.values()])
    name_flags(catalog)
    if "group" in catalog.colnames:
        keys = np.unique(catalog["cube"], return_inverse=True)[1], np.ma.filled(catalog["group"], 0)
        _, first, group = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        catalog["group"][:] = np.where(keys[1] > 0, catalog["id"][first][group], 0)
    ids = {(cube, own): joint for cube, own, joint in catalog.iterrows("cube", "cube_id", "id")}

    def renumbered(key: str) -> dict[str, Table]:
        tables = {
            name: getattr(run, key).copy() for name, run in runs.items() if getattr(run, key) is not None
        }
        for name, table in tables.items():
            table["source"][:] = [ids.get((name, source), 0) for source in table["source"].tolist()]
        return tables

    absorbers = {name: table for name, table in renumbered("absorption").items() if name not in seams}
    if is_radio and "line_candidates" in catalog.colnames:  # a line in one window may name that in another
        catalog = identify_lines(catalog)
    tables = {"catalog": catalog, "absorption": _once_each(runs, absorbers, seams)}
    for key in ("lines", "parts"):
        if own := {name: table[table["source"] > 0] for name, table in renumbered(key).items()}:
            table = _stacked(own)
            tables[key] = table[np.argsort(table["source"], kind="stable")]
    return tables


def _once_each(runs: Mapping[str, Result], tables: dict[str, Table], seams: Collection[str]) -> Table | None:
    """The best row of each source, in falling `snr`."""
    if not tables:
        return None
    names, tables = np.array(list(tables)), _in_common_units(tables)
    rows = Sightings.joined([Sightings.of(runs[n], tables[n], at, n in seams) for at, n in enumerate(tables)])
    links = rows.links()
    stays = rows.judged(links).best(links)
    kept = np.split(stays, np.cumsum([len(table) for table in tables.values()])[:-1])
    table = _stacked({name: each[own] for (name, each), own in zip(tables.items(), kept, strict=True)})
    added = [names[rows.run[stays]], np.array(table["id"]), _seen_in(tables, seams, links, stays)]
    for (name, description), values in zip(_DESCRIPTIONS.items(), added, strict=True):
        table[name] = Column(values, description=description)
    table = table[np.argsort(-column(table, "snr"), kind="stable")]
    table["id"] = Column(np.arange(1, len(table) + 1), description="Row number from 1, in falling snr")
    return table


def _seen_in(
    tables: dict[str, Table], seams: Collection[str], links: np.ndarray, stays: np.ndarray
) -> np.ndarray:
    """For each row that stays, its own cube and those of the rows linked to it."""
    cubes: list[list[str]] = []
    for name, table in tables.items():
        if "seen_in" in table.colnames:  # it was put together from several
            cubes += [(text or "").split() for text in table["seen_in"].tolist()]
        else:
            cubes += [[] if name in seams else [name]] * len(table)
    seen = {row: set(cubes[row]) for row in np.flatnonzero(stays).tolist()}
    for row, other in links[:, stays[links[0]]].T.tolist():
        seen[row].update(cubes[other])
    return np.array([" ".join(sorted(each)) for each in seen.values()], str)


def _in_common_units(tables: dict[str, Table]) -> dict[str, Table]:
    """Each column in the first unit that it has. What does not convert is masked, but fluxes must."""
    units: dict[str, Any] = {}
    tables = {name: table.copy(copy_data=False) for name, table in tables.items()}
    for name, table in tables.items():
        for each in list(table.itercols()):
            if each.unit is None or np.ma.getmaskarray(each).all():
                continue
            if (unit := units.setdefault(each.name, each.unit)) == each.unit:
                continue
            if each.name == "flux" and not unit.is_equivalent(each.unit):
                raise CubeflowError(f"the fluxes of {name} are in {each.unit}, and the others' in {unit}")
            values = np.ma.masked_invalid(column(table, each.name, unit))
            table[each.name] = MaskedColumn(values, unit=unit, description=each.description)
    for table in tables.values():
        for name in units.keys() & set(table.colnames):
            table[name].unit = units[name]
    return tables


def _stacked(tables: dict[str, Table]) -> Table:
    parts = [Table(each, meta={}, copy=False) for each in _in_common_units(tables).values()]
    try:
        table = vstack([each for each in parts if len(each)] or parts[:1], metadata_conflicts="silent")
    except TableMergeError as error:
        raise CubeflowError(f"the runs' tables cannot be stacked: {error}") from None
    table.meta = dict(next(iter(tables.values())).meta)
    return table


def _joint_meta(metas: list[dict[str, Any]]) -> dict[str, Any]:
    """What all the catalogues agree on; their widest beam; and all of their bands."""
    meta = {
        key: value if all(each.get(key) == value for each in metas) else None
        for key, value in metas[0].items()
    }
    meta["sky_frame"] = meta["sky_frame"] or _AS_ICRS[0]
    for key in ("format_version", "beam_arcsec", "seeing_arcsec", "pixel_arcsec", "spectral_frame"):
        if known := [each[key] for each in metas if each.get(key)]:
            meta[key] = max(known)
    if bands := sorted({tuple(band) for each in metas for band in each.get("bands_hz", ())}):
        meta["bands_hz"] = [list(band) for band in bands]
    return meta

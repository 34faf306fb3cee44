"""Apply an astronomer's marks to a result: verdicts, redshifts and comments."""

import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from astropy.table import Column, MaskedColumn, Table, vstack

from cubeflow.core.sky_positions import column
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.marks import cells_of, differ, read_marks
from cubeflow.io.tables.marks_folder import MARKS as MARKS
from cubeflow.io.tables.marks_folder import marks_in
from cubeflow.run.mark_matching import Places, match_marks, places_with_absorbers

if TYPE_CHECKING:
    from cubeflow.run.result import Result

log = logging.getLogger("cubeflow")
AnyResult = TypeVar("AnyResult", bound="Result")


def marks_for(run: Location | None, marks: Any) -> Any:
    """The marks given; or those in a run's folder, unless `marks` is False; or None. Bad ones are refused."""
    if marks is None and run is not None:
        marks = marks_in(run)[1]
    if marks is None or marks is False:
        return None
    read_marks(marks)
    return marks


def match_anew(ours: Places, marks: Table, applied: Table | None) -> tuple[np.ndarray, Table]:
    """As `match_marks`, for a catalogue to which marks were `applied` before. Also gives those applied now.

    A mark that has removed its source is `spent`, or it would take the next nearest too.
    """
    spent = marks[:0] if applied is None else read_marks(applied[applied["spent"]])
    keys, spent_keys = np.array(cells_of(marks), str), np.array(cells_of(spent), str)
    live = np.flatnonzero(~np.isin(keys, spent_keys))
    matched = np.append(live, -1)[match_marks(ours, marks[live])]
    earlier = spent[~np.isin(spent_keys, keys)]
    now = vstack([marks, earlier]) if len(earlier) else marks.copy()
    now["spent"] = np.ones(len(now), bool)
    now["spent"][live] = np.isin(live, matched) & (marks["mark"][live] == "reject")
    return matched, now


def marked(result: AnyResult, marks: Any, only_accepted: bool = False) -> AnyResult:
    """What `Result.marked` gives."""
    table, count = read_marks(marks), len(result.catalog)
    places = places_with_absorbers(result.catalog, result.lines, result.absorption)
    matched, applied = match_anew(places, table, result.marks)
    said = _said_of(table, matched)
    _announce(Location(marks) if isinstance(marks, str | os.PathLike) else "marks", table, said)
    is_kept = said["mark"] == "accept" if only_accepted else said["mark"] != "reject"
    absorption = result.absorption
    if absorption is not None:
        absorption = _annotated(absorption, said[count:])[is_kept[count:]]
    result = replace(result, catalog=_annotated(result.catalog, said[:count]), absorption=absorption)
    result = replace(result, marks=applied).select(is_kept[:count])
    return with_own_redshifts(result, said[:count][is_kept[:count]])


def _said_of(marks: Table, matched: np.ndarray) -> Table:
    """What the marks say of each source. Those without a mark take the blank at the end."""
    blanks: dict[str, Any] = {"mark": "", "redshift": np.nan, "confidence": np.nan, "comment": ""}
    return Table({name: np.append(np.asarray(marks[name]), blank)[matched] for name, blank in blanks.items()})


def _announce(name: str, marks: Table, said: Table) -> None:
    accepted, rejected = ((said["mark"] == word).sum() for word in ("accept", "reject"))
    log.info("%s: %d accepted, %d rejected and left out", name, accepted, rejected)
    if lost := (marks["mark"] == "accept").sum() - accepted:
        hint = " (a redshift alone places a mark: to set one, add a column confidence)"
        is_unclear = np.isnan(marks["freq"]) & np.isnan(marks["wavelength"]) & np.isfinite(marks["velocity"])
        log.warning(
            "%s: no source lies at %d of the accepted positions%s", name, lost, hint * int(is_unclear.any())
        )
    has_notes = (marks["comment"] != "") | np.isfinite(np.fmax(marks["redshift"], marks["confidence"]))
    noted = (said["comment"] != "") | np.isfinite(np.fmax(said["redshift"], said["confidence"]))
    if lost := (has_notes & (marks["mark"] == "")).sum() - (noted & (said["mark"] == "")).sum():
        log.warning("%s: no source lies at %d of the positions with a comment or a redshift", name, lost)


def _annotated(table: Table, said: Table) -> Table:
    """With a column `mark`; and `confidence` and `comment`, if the marks hold any."""
    table = table.copy()
    table["mark"] = Column(said["mark"], description="accept, if the source was accepted by eye")
    if (is_given := np.isfinite(said["confidence"])).any():
        levels = np.where(is_given, said["confidence"], column(table, "confidence"))
        words = "In the redshift, by eye: 3 is secure, 2 likely, 1 possible, and 0 means that there is none"
        table["confidence"] = MaskedColumn(
            np.nan_to_num(levels), mask=np.isnan(levels), dtype=int, description=words
        )
    if (is_given := said["comment"] != "").any():
        # A user may have added such a column to the catalogue.
        before = np.ma.filled(table["comment"].astype(str), "") if "comment" in table.colnames else ""
        table["comment"] = Column(np.where(is_given, said["comment"], before), description="From the marks")
    return table


def with_own_redshifts(result: AnyResult, said: Table | None = None) -> AnyResult:
    """Name and measure an optical result's lines again, where a user has changed a source's redshift.

    Parameters
    ----------
    result : Result
        A `redshift` in its catalogue that is not the search's `redshift_1` was edited.
    said : astropy.table.Table, optional
        The `redshift` and `confidence` that marks give each row. They prevail over the catalogue.

    Returns
    -------
    Result
    """
    catalog = result.catalog
    listed = wanted = column(catalog, "redshift")
    if said is not None:
        wanted = np.where(np.isfinite(said["redshift"]), said["redshift"], listed)
        wanted[said["confidence"] == 0] = np.nan
    searched = column(catalog, "redshift_1") if "redshift_1" in catalog.colnames else listed
    if not len(rows := np.flatnonzero(differ(wanted, listed) | differ(wanted, searched))):
        return result
    if result.lines is None:
        if unused := differ(wanted, listed).sum():
            log.warning("%d of the marks' redshifts are not used: only an optical run takes them", unused)
        return result
    log.info("naming and measuring lines again at %d of your own redshifts", len(rows))
    redshifts = dict(zip(catalog["id"][rows].tolist(), wanted[rows].tolist(), strict=True))
    # Each cube's share counts its own pixels, and goes back to those of the whole.
    parts = [
        _at_redshifts(part, redshifts).starting_at(part.selection.start if part.selection else result.start)
        for part in result.by_cube
    ]
    catalog, lines = (
        vstack([part.tables[name] for part in parts], metadata_conflicts="silent") if parts[1:] else table
        for name, table in parts[0].tables.items()
        if name in ("catalog", "lines")
    )
    catalog.meta, lines.meta = result.catalog.meta, result.lines.meta
    order = np.argsort(catalog["id"])[np.argsort(np.argsort(result.catalog["id"]))]
    return replace(result, catalog=catalog[order], lines=lines)


def _at_redshifts(part: AnyResult, redshifts: dict[int, float]) -> AnyResult:
    """For the sources of one cube."""
    from cubeflow.optical.measure.renaming import with_redshift  # slow to import

    if not (own := {n: redshifts[n] for n in part.catalog["id"].tolist() if n in redshifts}):
        return part
    if part.cube is None:
        log.warning("lines are renamed but keep their fluxes, since %s", part.absent or "there is no cube")
    catalog, lines = with_redshift(part.cube, part.noise, part.catalog, part.lines, own)
    return replace(part, catalog=catalog, lines=lines)

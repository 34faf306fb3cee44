"""An astronomer's verdicts on sources, kept by position so that they outlive a catalogue's numbering."""

import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table, vstack

from cubeflow.io.location import Location
from cubeflow.io.positions import sky_of
from cubeflow.io.tables import read_table
from cubeflow.model.columns import columns_of, numbers_in
from cubeflow.model.errors import CubeflowError
from cubeflow.model.quantities import C_KMS
from cubeflow.model.sky import column, icrs_degrees

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 1
MARKS = "marks.csv"
# What places a mark: its heading in a file, its unit, and its decimals there.
PLACE = {
    **{name: (name, u.deg, 7) for name in ("ra", "dec")},
    "radius": ("radius_arcsec", u.arcsec, 2),
    "freq": ("freq_mhz", u.MHz, 5),
    "wavelength": ("wavelength", u.AA, 2),
    "velocity": ("velocity_kms", u.km / u.s, 2),
    "width": ("width_kms", u.km / u.s, 1),
    **{axis: (axis, u.pix, 2) for axis in "xyz"},
}
_SPELLINGS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject", "": ""}
_LEAST_KMS, _OPTICAL_KMS = 30.0, 300.0
_PIXELS, _CHANNELS = 3.0, 5.0  # the reach of a mark in a cube without coordinates
Places = dict[str, np.ndarray]


def places_of(catalog: Table, lines: Table | None = None) -> Places:
    """Where each source is, and how far from there a later search might put it. NaN is unknown.

    An optical source has the `wavelength` of its strongest line, or 0 if it has none.
    """
    places = {name: column(catalog, name, unit) for name, (_, unit, _) in PLACE.items()}
    places["ra"], places["dec"] = icrs_degrees(catalog)
    meta = catalog.meta
    beam = meta.get("beam_arcsec") or meta.get("seeing_arcsec") or _PIXELS * meta.get("pixel_arcsec", np.nan)
    places["radius"] = np.fmax(beam, column(catalog, "major", u.arcsec) / 3)
    places["width"] = np.fmax(column(catalog, "w20", u.km / u.s) / 2, _LEAST_KMS)
    if "n_lines" in catalog.colnames:
        first = (
            {} if lines is None else dict(zip(lines["source"][::-1], lines["wavelength"][::-1], strict=True))
        )
        places["wavelength"] = np.array([first.get(n, np.nan) for n in catalog["id"]], float)
        places["wavelength"][catalog["n_lines"] == 0] = 0
        places["velocity"], places["width"][:] = C_KMS * column(catalog, "redshift"), _OPTICAL_KMS
    return places


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula.

    >>> as_text("=1+1"), as_text("NGC 2903")
    ("'=1+1", 'NGC 2903')
    """
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r\n]", cell) else cell


def marks_for(run: Location | None, marks: Any) -> Any:
    """The marks given; or those in a run's folder, unless `marks` is False; or None. Bad ones are refused."""
    if marks is None and run is not None and (run / MARKS).is_file():
        marks = run / MARKS
    if marks is None or marks is False:
        return None
    read_marks(marks)
    return marks


def read_marks(source: Any) -> Table:
    """From a file or a table: `mark`, which is accept or reject, `name`, and the columns of `PLACE`."""
    try:
        table = _read(source := Location(source)) if isinstance(source, str | os.PathLike) else source
        if not isinstance(table, Table):
            raise CubeflowError(f"marks must be a file or an astropy Table, not {type(table).__name__}")
        return _checked(table)
    except CubeflowError as error:
        raise error.about(source) from None


def _read(place: Location) -> Table:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, place.rpartition("/")[2])).write_bytes(place.read_bytes())
            return read_table(path)
    except OSError as error:
        raise CubeflowError(error.strerror or str(error)) from None


def _checked(table: Table) -> Table:
    columns = {name.strip().lower(): table[name] for name in table.colnames} | columns_of(table)
    if "mark" not in columns or not ({"ra", "dec"} <= set(columns) or {"x", "y"} <= set(columns)):
        raise CubeflowError(
            f"marks need the columns mark, and ra and dec or x and y, and have {table.colnames}"
        )
    words, names = (
        [str(v or "").strip() for v in columns[key].tolist()] if key in columns else [""] * len(table)
        for key in ("mark", "name")
    )
    for row, word in enumerate(words, 1):
        if word.lower() not in _SPELLINGS:
            raise CubeflowError(f"mark {row} must be accept, reject or empty, and is {word!r}")
    marks = Table(
        {"mark": np.array([_SPELLINGS[word.lower()] for word in words], "U6"), "name": np.array(names, str)}
    )
    if {"ra", "dec"} <= set(columns):
        sky = sky_of(table, ("ra", "dec")).icrs
        columns |= {"ra": sky.ra, "dec": sky.dec}
    if "z" in columns and not {"x", "y"} <= set(columns):
        columns.setdefault("redshift", columns.pop("z"))
    for name, (_, unit, _) in (PLACE | {"version": ("", u.one, 0)}).items():
        marks[name] = (
            numbers_in(columns[name], name, unit, gaps=True)
            if name in columns
            else np.full(len(marks), np.nan)
        )
    if "redshift" in columns:
        speeds = C_KMS * numbers_in(columns["redshift"], "redshift", u.one, gaps=True)
        marks["velocity"] = np.where(np.isnan(marks["velocity"]), speeds, marks["velocity"])
    if "freq" in columns and columns["freq"].unit is None:  # as in a catalogue
        marks["freq"] *= u.Hz.to(u.MHz)
    for name, (_, unit, _) in PLACE.items():
        marks[name].unit = unit  # so that they can be read again
    if (marks["version"] > FORMAT_VERSION).any():
        raise CubeflowError("these marks need a newer cubeflow")
    faults = {
        "has no position": ~np.isfinite(marks["ra"] + marks["dec"]) & ~np.isfinite(marks["x"] + marks["y"]),
        "has a freq below 1 MHz: name its unit, as in freq_mhz": marks["freq"] < 1,
        "needs a positive radius and width": (marks["radius"] <= 0) | (marks["width"] <= 0),
    }
    for fault, rows in faults.items():
        if len(wrong := np.flatnonzero(rows & (marks["mark"] != ""))):
            raise CubeflowError(f"mark {wrong[0] + 1} {fault}")
    marks.remove_column("version")
    marks.meta["format_version"] = FORMAT_VERSION
    return marks[marks["mark"] != ""]


def match_marks(ours: Places, marks: Table) -> np.ndarray:
    """The row of `marks` that applies to each source, or -1. The nearest pairs are made first, one to one."""
    from scipy.spatial import KDTree

    theirs = {name: np.asarray(marks[name]) for name in PLACE}
    on_sky = np.isfinite(theirs["ra"] + theirs["dec"]) & np.isfinite(ours["ra"]).any()
    sizes = ours["radius"][np.isfinite(ours["radius"])]
    radius = np.where(theirs["radius"] > 0, theirs["radius"], min(sizes, default=10.0))
    pairs = []
    for used, points, reach in (
        (on_sky, _on_sphere, radius),
        (~on_sky, _on_grid, np.full(len(marks), _PIXELS)),
    ):
        sources, spots = points(ours), points(theirs)
        rows = np.flatnonzero(np.isfinite(sources).all(1))
        tree = KDTree(sources[rows])
        for mark in np.flatnonzero(used & np.isfinite(spots).all(1)):
            near = rows[tree.query_ball_point(spots[mark], reach[mark])]
            across = np.linalg.norm(sources[near] - spots[mark], axis=1) / reach[mark]
            along = _spectral_offsets(ours, near, {name: theirs[name][mark] for name in PLACE})
            close = abs(along) <= 1
            pairs += [
                (d, -mark, row) for d, row in zip(np.hypot(across, along)[close], near[close], strict=True)
            ]
    matched, taken = np.full(len(ours["x"]), -1), set()
    for _, mark, row in sorted(pairs):  # of two marks at one place, the later line wins
        if matched[row] < 0 and mark not in taken:
            matched[row] = -mark
            taken.add(mark)
    return matched


def _on_sphere(places: Places) -> np.ndarray:
    """Points whose small separations are in arcsec."""
    ra, dec = np.radians([places["ra"], places["dec"]])
    return 3600 * np.degrees(
        np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    )


def _on_grid(places: Places) -> np.ndarray:
    return np.column_stack([places["x"], places["y"]])


def _spectral_offsets(ours: Places, rows: np.ndarray, mark: dict[str, float]) -> np.ndarray:
    """In units of the mark's reach, by the best coordinate that both have; 0 if they share none."""
    width, wavelength = mark["width"] if mark["width"] > 0 else ours["width"][rows], ours["wavelength"][rows]
    by_velocity = abs(ours["velocity"][rows] - mark["velocity"]) / (1 + mark["velocity"] / C_KMS) / width
    by_wavelength = C_KMS * abs(wavelength - mark["wavelength"]) / np.maximum(wavelength, 1) / width
    offsets = np.zeros(len(rows))
    for known in (
        (ours["z"][rows] - mark["z"]) / _CHANNELS,
        np.fmin(by_wavelength, by_velocity),  # another line at that redshift may have become the strongest
        C_KMS * np.log(ours["freq"][rows] / mark["freq"]) / width,
    ):
        offsets = np.where(np.isfinite(known), known, offsets)
    return offsets


def match_anew(ours: Places, marks: Table, applied: Table | None) -> tuple[np.ndarray, Table]:
    """As `match_marks`, for a catalogue to which marks were `applied` before. Also gives those applied now.

    A mark that has removed its source is `spent`, or it would take the next nearest too.
    """
    spent = marks[:0] if applied is None else applied[applied["spent"]]
    live = np.flatnonzero(~np.isin(_keys(marks), _keys(spent)))
    matched, now = np.append(live, -1)[match_marks(ours, marks[live])], marks.copy()
    now["spent"] = np.ones(len(now), bool)
    now["spent"][live] = np.isin(live, matched) & (marks["mark"][live] == "reject")
    earlier = spent[~np.isin(_keys(spent), _keys(marks))]
    return matched, vstack([now, earlier]) if len(earlier) else now


def cells_of(places: Any) -> list[tuple[str, ...]]:
    """Each place as a file of marks has it."""
    columns = [
        ["" if np.isnan(value) else f"{value:.{digits}f}" for value in np.asarray(places[name])]
        for name, (_, _, digits) in PLACE.items()
    ]
    return list(zip(*columns, strict=True))


def _keys(marks: Table) -> np.ndarray:
    return np.array([",".join(cells) for cells in cells_of(marks)], str)


def apply_marks(
    catalog: Table,
    marks: Any,
    only_accepted: bool = False,
    lines: Table | None = None,
    applied: Table | None = None,
) -> tuple[Table, Table]:
    """The rows that are not rejected, with a column `mark` that says "accept" or is empty; and the marks."""
    table = read_marks(marks)
    matched, applied = match_anew(places_of(catalog, lines), table, applied)
    verdicts = np.append(np.asarray(table["mark"]), "")[matched]
    accepted, rejected = ((verdicts == word).sum() for word in ("accept", "reject"))
    name = Location(marks) if isinstance(marks, str | os.PathLike) else "marks"
    log.info("%s: %d accepted, %d rejected and left out", name, accepted, rejected)
    if lost := (table["mark"] == "accept").sum() - accepted:
        log.warning("%s: no source lies at %d of the accepted positions", name, lost)
    catalog = catalog.copy()
    catalog["mark"] = Column(verdicts, description="accept, if the source was accepted by eye")
    return catalog[verdicts == "accept" if only_accepted else verdicts != "reject"], applied

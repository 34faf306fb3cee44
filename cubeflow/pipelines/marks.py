"""An astronomer's verdicts on sources, kept by position so that they outlive a catalogue's numbering."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from cubeflow.model.errors import CubeflowError
from cubeflow.model.quantities import C_KMS
from cubeflow.model.sky import column, icrs_degrees

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 1
MARKS = "marks.csv"
# The numbers that place a mark, and the decimals that a file gives them.
PLACE = {"ra": 7, "dec": 7, "radius_arcsec": 2, "freq_mhz": 5, "velocity_kms": 2, "width_kms": 1}
PLACE |= dict.fromkeys("xyz", 2)
_SPELLINGS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject", "": ""}
_OPTICAL_ARCSEC, _LEAST_KMS = 0.6, 30.0
_PIXELS, _CHANNELS = 3.0, 5.0  # the reach of a mark in a cube without coordinates


def places_of(catalog: Table) -> dict[str, np.ndarray]:
    """Where each source is, and how far from there a later search might put it. NaN is unknown."""
    ra, dec = icrs_degrees(catalog)
    optical, beam = "n_lines" in catalog.colnames, catalog.meta.get("beam_arcsec") or np.nan
    radius = np.fmax(_OPTICAL_ARCSEC if optical else beam, column(catalog, "major", u.arcsec) / 3)
    return {
        "ra": ra,
        "dec": dec,
        "radius_arcsec": radius,
        "freq_mhz": column(catalog, "freq", u.MHz),
        "velocity_kms": column(catalog, "velocity", u.km / u.s),
        "width_kms": np.fmax(column(catalog, "w20", u.km / u.s) / 2, np.nan if optical else _LEAST_KMS),
        "x": column(catalog, "x"),
        "y": column(catalog, "y"),
        "z": column(catalog, "z") * (np.nan if optical else 1),  # another line may become the strongest
    }


def read_marks(source: Any) -> Table:
    """From a file or a table: `mark`, which is accept or reject, `name`, and the columns of `PLACE`."""
    try:
        table = _read(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
        if not isinstance(table, Table):
            raise CubeflowError(f"marks must be a file or an astropy Table, not {type(table).__name__}")
        return _checked({name.strip().lower(): table[name] for name in table.colnames})
    except CubeflowError as error:
        raise error.about(source) from None


def _read(path: Path) -> Table:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        return Table.read([line for line in lines if re.search(r"\w", line)], format="ascii.csv")
    except OSError as error:
        raise CubeflowError(error.strerror or str(error)) from None
    except UnicodeError:
        raise CubeflowError("a file of marks must be saved as UTF-8") from None
    except ValueError:
        return Table()


def _checked(columns: dict[str, Any]) -> Table:
    if "mark" not in columns or not ({"ra", "dec"} <= set(columns) or {"x", "y"} <= set(columns)):
        raise CubeflowError(
            "marks need a first line that names the columns mark, and ra and dec or x and y, "
            "then as many values on each line, split by commas"
        )
    texts = {name: ["" if v is None else str(v).strip() for v in c.tolist()] for name, c in columns.items()}
    blank = [""] * len(texts["mark"])
    for row, word in enumerate(texts["mark"], 1):
        if word.lower() not in _SPELLINGS:
            raise CubeflowError(f"mark {row} must be accept, reject or empty, and is {word!r}")
    marks = Table({"mark": np.array([_SPELLINGS[word.lower()] for word in texts["mark"]], "U6")})
    marks["name"] = np.array(texts.get("name", blank), str)
    for name in (*PLACE, "version"):
        marks[name] = np.array(
            [_number(text, name, row) for row, text in enumerate(texts.get(name, blank), 1)]
        )
    if (marks["version"] > FORMAT_VERSION).any():
        raise CubeflowError("these marks need a newer cubeflow")
    placed = np.isfinite(marks["ra"] + marks["dec"]) | np.isfinite(marks["x"] + marks["y"])
    if len(lost := np.flatnonzero((marks["mark"] != "") & ~placed)):
        raise CubeflowError(f"mark {lost[0] + 1} has no position")
    return marks[marks["mark"] != ""]


def _number(text: str, name: str, row: int) -> float:
    try:
        value = float(text or "nan")
    except ValueError:
        value = np.inf
    positive = name in ("radius_arcsec", "width_kms", "freq_mhz")
    if np.isinf(value) or (positive and value <= 0) or (name == "dec" and abs(value) > 90):
        kind = "in degrees" if name in ("ra", "dec") else "a positive number" if positive else "a number"
        raise CubeflowError(f"the {name} of mark {row} must be {kind}, and is {text!r}")
    return value


def match_marks(catalog: Table, marks: Table) -> np.ndarray:
    """The row of `marks` that applies to each source, or -1. The nearest pairs are made first, one to one."""
    from scipy.spatial import KDTree

    ours, theirs = places_of(catalog), {name: np.asarray(marks[name]) for name in PLACE}
    on_sky = np.isfinite(theirs["ra"] + theirs["dec"]) & np.isfinite(ours["ra"]).any()
    sizes = ours["radius_arcsec"][np.isfinite(ours["radius_arcsec"])]
    radius = np.where(theirs["radius_arcsec"] > 0, theirs["radius_arcsec"], min(sizes, default=10.0))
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
    matched, taken = np.full(len(catalog), -1), set()
    for _, mark, row in sorted(pairs):  # of two marks at one place, the later line wins
        if matched[row] < 0 and mark not in taken:
            matched[row] = -mark
            taken.add(mark)
    return matched


def _on_sphere(places: dict[str, np.ndarray]) -> np.ndarray:
    """Points whose small separations are in arcsec."""
    ra, dec = np.radians([places["ra"], places["dec"]])
    return 3600 * np.degrees(
        np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    )


def _on_grid(places: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([places["x"], places["y"]])


def _spectral_offsets(ours: dict[str, np.ndarray], rows: np.ndarray, mark: dict[str, float]) -> np.ndarray:
    """In units of the mark's reach, by the first coordinate that both have; 0 if they share none."""
    width = mark["width_kms"] if mark["width_kms"] > 0 else np.fmax(ours["width_kms"][rows], _LEAST_KMS)
    offsets = np.zeros(len(rows))
    for known in (
        (ours["z"][rows] - mark["z"]) / _CHANNELS,
        (ours["velocity_kms"][rows] - mark["velocity_kms"]) / width,
        C_KMS * np.log(ours["freq_mhz"][rows] / mark["freq_mhz"]) / width,
    ):
        offsets = np.where(np.isfinite(known), known, offsets)
    return offsets


def apply_marks(catalog: Table, marks: Any, only_accepted: bool = False) -> Table:
    """The rows that are not rejected, with a column `mark` that says "accept" or is empty."""
    table = read_marks(marks)
    matched = match_marks(catalog, table)
    verdicts = np.append(np.asarray(table["mark"]), "")[matched]
    accepted, rejected = ((verdicts == word).sum() for word in ("accept", "reject"))
    name = marks if isinstance(marks, str | os.PathLike) else "marks"
    log.info("%s: %d accepted, %d rejected and left out", name, accepted, rejected)
    if lost := (table["mark"] == "accept").sum() - accepted:
        log.warning("%s: no source lies at %d of the accepted positions", name, lost)
    catalog = catalog.copy()
    catalog["mark"] = Column(verdicts, description="accept, if the source was accepted by eye")
    return catalog[verdicts == "accept" if only_accepted else verdicts != "reject"]

"""The file of marks: what an astronomer has said of sources, each of which is known by its place."""

import os
import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.column_names import numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import C_KMS
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import sky_of
from cubeflow.io.tables.read import all_columns, read_table

FORMAT_VERSION = 2
# What places a mark: its heading in a file, its unit, and its decimals there.
PLACE = {
    **{name: (name, u.deg, 7) for name in ("ra", "dec")},
    "radius": ("radius_arcsec", u.arcsec, 2),
    "freq": ("freq_mhz", u.MHz, 5),
    "wavelength": ("wavelength", u.AA, 2),
    "velocity": ("velocity_kms", u.km / u.s, 2),
    "width": ("width_kms", u.km / u.s, 1),
    **{axis: (axis, u.pix, 2) for axis in "xyz"},
    "absorber": ("absorber", u.one, 0),
}
SAID = ("mark", "redshift", "confidence", "comment")  # what a mark says of its source
ORIGIN = (
    "saved",
    "browser",
    "since",
)  # when and where a line was saved, and the last save that its page knew
HEADINGS = (*SAID, "name", *(heading for heading, _, _ in PLACE.values()), *ORIGIN, "version")
CONFIDENCES = (0, 1, 2, 3)
LEAST_REDSHIFT, MOST_REDSHIFT = -0.01, 20
_SPELLINGS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject", "": ""}
_FORMULA = r"\s*[-=+@]|[\t\r\n]"


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula.

    >>> as_text("=1+1"), as_text("NGC 2903")
    ("'=1+1", 'NGC 2903')
    """
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def one_line(text: Any) -> str:
    r"""Text as a file of marks keeps it. Curly quotes become straight, as they do when a table is read.

    >>> one_line(" two\n“lines” ")
    'two "lines"'
    """
    return re.sub("[“”„]", '"', re.sub(r"[\s\0-\x1f]+", " ", "" if text is None else str(text))).strip()


def cells_of(places: Any) -> list[str]:
    """Each place as a file of marks has it, with commas between the cells."""
    columns = [
        ["" if value != value else f"{value:.{digits}f}" for value in np.asarray(places[name]).tolist()]
        for name, (_, _, digits) in PLACE.items()
    ]
    return [",".join(cells) for cells in zip(*columns, strict=True)]


def read_marks(source: Any) -> Table:
    """The marks in a file or a table, without the rows that say nothing.

    Parameters
    ----------
    source : path or astropy.table.Table

    Returns
    -------
    astropy.table.Table
        `name`, and the columns of `SAID`, `PLACE` and `ORIGIN`. What is not given is NaN or empty.
    """
    try:
        table = read_table(source := Location(source)) if isinstance(source, str | os.PathLike) else source
        if not isinstance(table, Table):
            raise CubeflowError(f"marks must be a file or an astropy Table, not {type(table).__name__}")
        return _parsed(table)
    except CubeflowError as error:
        raise error.about(source) from None


def _parsed(table: Table) -> Table:
    columns = all_columns(table)
    if "mark" not in columns or not ({"ra", "dec"} <= set(columns) or {"x", "y"} <= set(columns)):
        raise CubeflowError(
            f"marks need the columns mark, and ra and dec or x and y, and have {table.colnames}"
        )
    if {"ra", "dec"} <= set(columns):
        sky = sky_of(table, ("ra", "dec")).icrs
        columns |= {"ra": sky.ra, "dec": sky.dec}
    if "z" in columns and not {"x", "y"} <= set(columns):
        columns.setdefault("redshift", columns.pop("z"))

    def numbers(name: str, unit: u.UnitBase = u.one) -> np.ndarray:
        is_given = name in columns
        return numbers_in(columns[name], name, unit, gaps=True) if is_given else np.full(len(table), np.nan)

    def texts(name: str) -> np.ndarray:
        cells = columns[name].tolist() if name in columns else [""] * len(table)
        return np.array([re.sub(f"^'(?={_FORMULA})", "", one_line(cell)) for cell in cells], str)

    if (numbers("version") > FORMAT_VERSION).any():
        raise CubeflowError("these marks need a newer cubeflow")
    marks = Table({"mark": _verdicts(texts("mark")), "name": texts("name")}, meta={"format_version": 1})
    for name, (_, unit, _) in PLACE.items():
        marks[name] = numbers(name, unit)
        marks[name].unit = unit  # so that they can be read again
    if "freq" in columns and columns["freq"].unit is None:  # as in a catalogue
        marks["freq"][:] *= u.Hz.to(u.MHz)
    marks["absorber"][:] = np.where((marks["absorber"] > 0) | ("tau" in columns), 1, np.nan)

    # A redshift is the user's verdict if it has a confidence, or if something else places the mark along
    # the spectrum and it is not a search's own. Any other redshift places the mark.
    redshift, confidence = numbers("redshift"), numbers("confidence")
    is_placed = np.isfinite([marks[name] for name in ("freq", "wavelength", "velocity", "z")]).any(0)
    searched = numbers("redshift_1") if "redshift_1" in columns or "redshift_err" not in columns else redshift
    is_own = (confidence >= 0) | (is_placed & differ(redshift, searched))
    marks["velocity"][:] = np.where(
        np.isnan(marks["velocity"]) & ~is_own, C_KMS * redshift, marks["velocity"]
    )
    marks["redshift"], marks["confidence"] = np.where(is_own, redshift, np.nan), confidence
    for name in ("comment", *ORIGIN):
        marks[name] = texts(name)

    says = (
        (marks["mark"] != "") | (marks["comment"] != "") | np.isfinite(np.fmax(marks["redshift"], confidence))
    )
    for fault, rows in _faults(marks).items():
        if len(wrong := np.flatnonzero(rows & says)):
            raise CubeflowError(f"mark {wrong[0] + 1} {fault}")
    return marks[says]


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether redshifts differ by more than a file's rounding. Two unknown ones do not."""
    return ~np.isclose(first, second, rtol=0, atol=1e-6, equal_nan=True)


def _verdicts(words: np.ndarray) -> np.ndarray:
    for row, word in enumerate(words.tolist(), 1):
        if word.lower() not in _SPELLINGS:
            raise CubeflowError(f"mark {row} must be accept, reject or empty, and is {word!r}")
    return np.array([_SPELLINGS[word.lower()] for word in words], "U6")


def _faults(marks: Table) -> dict[str, np.ndarray]:
    redshift, confidence = marks["redshift"], marks["confidence"]
    is_beyond = (redshift <= LEAST_REDSHIFT) | (redshift >= MOST_REDSHIFT)
    return {
        "has no position": ~np.isfinite(marks["ra"] + marks["dec"]) & ~np.isfinite(marks["x"] + marks["y"]),
        "has a freq below 1 MHz: name its unit, as in freq_mhz": marks["freq"] < 1,
        "needs a positive radius and width": (marks["radius"] <= 0) | (marks["width"] <= 0),
        f"needs a redshift between {LEAST_REDSHIFT} and {MOST_REDSHIFT}": is_beyond,
        "needs a confidence of 0, 1, 2 or 3": np.isfinite(confidence) & ~np.isin(confidence, CONFIDENCES),
    }

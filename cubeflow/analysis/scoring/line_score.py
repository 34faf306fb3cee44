"""Score the lines of an optical run against a simulated field's truth."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, Table

from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.analysis.scoring.score_tables import ranges, spread
from cubeflow.analysis.scoring.score_text import table_text
from cubeflow.core.column_names import numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX
from cubeflow.detection.pairing import REACH_ANGSTROM, REACH_ARCSEC, pair
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.challenge import load, locate
from cubeflow.io.tables.read import all_columns
from cubeflow.run.folder.files import CATALOG, LINES

_SNR_EDGES = np.array([0, 3, 4, 5, 6, 7, 8, 10, 15, 30, np.inf])
_ERROR_EDGES = np.array([0, 5, 7, 10, 30, np.inf])  # in S/N too; a scatter needs more lines than a share
_RELIABILITY_EDGES = np.array([0, 0.2, 0.4, 0.6, 0.8, 0.95, 1])
_LEAST_SNR = 1  # a row on a fainter line is there by chance
_STRONG_SNR = 10
_REDSHIFT_TOLERANCE = 2e-3  # of 1 + z
_UNITS = {"x": u.pix, "y": u.pix, "wavelength": u.AA, "flux": LINE_FLUX, "flux_err": LINE_FLUX, "fwhm": u.AA}


@dataclass(frozen=True, repr=False)
class LineScore(SavedTables):
    """The outcome of `score` for an optical run. Printing it gives the summary and the tables.

    Attributes
    ----------
    summary : dict
        Counts of `rows`, `true` and `false` ones, `duplicates` among the false, and `net`: true less false.
    matches : astropy.table.Table
        For each row of the lines: its 0-based `truth_row` and `true_snr`, masked if it is false.
    completeness, purity, calibration, errors, redshifts : astropy.table.Table
    """

    summary: dict[str, float]
    matches: Table
    completeness: Table
    purity: Table
    calibration: Table
    errors: Table
    redshifts: Table
    prefix: ClassVar[str] = "score"

    @property
    def value(self) -> float:
        """True less false lines."""
        return self.summary["net"]

    def __repr__(self) -> str:
        return f"<LineScore: {self.value} net from {len(self.matches)} rows>"

    def __str__(self) -> str:
        head = "net {net}\nlines: {rows}, of which {true} true and {false} false ({duplicates} duplicates)"
        tables = {
            "Completeness, by true S/N": self.completeness,
            "Purity, by significance": self.purity,
            "Calibration, by reliability": self.calibration,
            "Flux, found over true less 1, by true S/N": self.errors,
            f"Redshifts, by the galaxy's lines above S/N {_STRONG_SNR}": self.redshifts,
        }
        parts = [f"{title}\n{table_text(table)}" for title, table in tables.items() if len(table)]
        return "\n\n".join([head.format(**self.summary), *parts])


def lists_lines(truth: Table) -> bool:
    """Whether a truth lists emission lines."""
    return "wavelength" in (columns := all_columns(truth)) and "freq" not in columns


def score_lines(run: Any, truth: Table) -> LineScore:
    """`score`, for a `Result`, a run's folder or one of its files, or a table of lines."""
    lines, catalog = _tables(run)
    found = _values(lines, "the lines", "x y wavelength flux", "flux_err significance reliability source")
    true = _values(truth, "the truth", "x y wavelength flux snr", "fwhm source redshift")
    visible = np.flatnonzero(true["snr"] >= _LEAST_SNR)
    ours, theirs = (np.c_[each["wavelength"], each["y"], each["x"]] for each in (found, true))
    reach_pixels = REACH_ARCSEC / truth.meta.get("pixel", 0.2)
    reach_angstrom = np.fmax(true["fwhm"], REACH_ANGSTROM)
    partner, near = pair(ours, theirs[visible], reach_pixels, reach_angstrom[visible])
    real = partner >= 0
    rows, true_rows = np.flatnonzero(real), visible[partner[real]]
    matches = Table()
    for name, values in {"truth_row": true_rows, "true_snr": true["snr"][true_rows]}.items():
        matches[name] = MaskedColumn(np.zeros(len(real), values.dtype), mask=True)
        matches[name][rows] = values
    summary = {"rows": len(real), "true": len(rows), "false": len(real) - len(rows)}
    summary |= {"net": summary["true"] - summary["false"], "duplicates": int((near & ~real).sum())}
    seen = np.isin(np.arange(len(truth)), true_rows)
    excess = found["flux"][rows] - true["flux"][true_rows]
    bias, covered = excess / true["flux"][true_rows], abs(excess) <= found["flux_err"][rows]
    rated = np.isfinite(found["reliability"])
    reliability, rated_real = found["reliability"][rated], real[rated]

    def calibration(at: np.ndarray) -> tuple[Any, ...]:
        return *_share(rated_real[at]), reliability[at].mean()

    def errors(at: np.ndarray) -> tuple[Any, ...]:
        return at.sum(), *spread(bias[at]), covered[at].mean()

    return LineScore(
        dict(summary),
        matches,
        _binned("snr", true["snr"], _SNR_EDGES, "lines found completeness", lambda at: _share(seen[at])),
        _binned(
            "significance", found["significance"], _SNR_EDGES, "rows true purity", lambda at: _share(real[at])
        ),
        _binned("reliability", reliability, _RELIABILITY_EDGES, "rows true purity expected", calibration),
        _binned("snr", true["snr"][true_rows], _ERROR_EDGES, "found bias scatter within_error", errors),
        _redshifts(catalog, found["source"][rows], true, true_rows),
    )


def _tables(run: Any) -> tuple[Table, Table | None]:
    if isinstance(run, str | os.PathLike):
        parent, _, name = (path := locate(run)).url.rpartition("/")
        if name in (CATALOG, LINES) and ((folder := Location(f"{parent}/")) / CATALOG).exists():
            return load(folder / LINES), load(folder / CATALOG)
        return load(path), None
    return (run.lines, run.catalog) if getattr(run, "lines", None) is not None else (load(run), None)


def _values(table: Table, role: str, needed: str, optional: str) -> dict[str, np.ndarray]:
    columns = all_columns(table)
    if missing := [name for name in needed.split() if name not in columns]:
        raise CubeflowError(f"no column {', '.join(missing)} in {role}, which an optical score needs")
    values = dict.fromkeys(optional.split(), np.full(len(table), np.nan))
    for name in {*needed.split(), *optional.split()} & set(columns):
        gaps = role == "the lines" or name in values
        values[name] = numbers_in(columns[name], name, _UNITS.get(name, u.one), gaps=gaps)
    return values


def _share(chosen: np.ndarray) -> tuple[int, int, float]:
    return len(chosen), int(chosen.sum()), float(chosen.mean())


def _binned(name: str, values: np.ndarray, edges: np.ndarray, columns: str, row: Any) -> Table:
    """For each range of `values` that is not empty, its ends and the `columns` that `row(members)` gives."""
    rows = [(*span, *row(at)) for span, at in ranges(values, edges)]
    table = Table(rows=rows or None, names=[f"{name}_min", f"{name}_max", *columns.split()])
    for key in columns.split():
        table[key] = np.ma.masked_invalid(table[key].data)
    return table


def _redshifts(
    catalog: Table | None, owners: np.ndarray, true: dict[str, np.ndarray], rows: np.ndarray
) -> Table:
    """A galaxy's redshift is that of the object which holds its strongest line that was found."""
    names = ["strong_min", "strong_max", "galaxies", "found", "with_redshift", "right", "share"]
    if catalog is None or np.isnan(true["source"] + true["redshift"]).any():
        return Table(names=names)
    listed = _values(catalog, "the catalogue", "id", "redshift")
    stated = dict(zip(listed["id"], listed["redshift"], strict=True))
    _, first, galaxy = np.unique(true["source"], return_index=True, return_inverse=True)
    redshift, found = np.full(len(first), np.nan), np.isin(np.arange(len(first)), galaxy[rows])
    for at in np.argsort(true["snr"][rows]):
        redshift[galaxy[rows[at]]] = stated.get(owners[at], np.nan)
    right = abs((1 + redshift) / (1 + true["redshift"][first]) - 1) < _REDSHIFT_TOLERANCE
    strong = np.bincount(galaxy, true["snr"] > _STRONG_SNR, len(first))

    def row(at: np.ndarray) -> tuple[Any, ...]:
        return at.sum(), found[at].sum(), np.isfinite(redshift[at]).sum(), *_share(right[at])[1:]

    return _binned("strong", strong, np.array([0, 1, 2, np.inf]), " ".join(names[2:]), row)

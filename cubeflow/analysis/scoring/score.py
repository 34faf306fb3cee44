"""The score of SKA Science Data Challenge 2."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from astropy.table import MaskedColumn, Table

from cubeflow.analysis.scoring.line_score import LineScore, lists_lines, score_lines
from cubeflow.analysis.scoring.matching import Pairs, match
from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.analysis.scoring.score_setup import Comparison
from cubeflow.analysis.scoring.score_tables import completeness_table, error_table, flux_ranges, purity_table
from cubeflow.analysis.scoring.score_text import score_text
from cubeflow.core.errors import CubeflowError
from cubeflow.io.tables.challenge import load


@dataclass(frozen=True, repr=False)
class Score(SavedTables):
    """The outcome of `score`. Printing it gives the summary and the tables by flux.

    Attributes
    ----------
    summary : dict
        The `score`; counts of `rows`, `matched` rows, `false` rows, true `sources` and those `found`;
        `accuracy`, the points for each matched row; and the `beam_arcsec` and `rest_hz` that were used.
    matches : astropy.table.Table
        As from `match_sources`, with each row's `credit_<property>` from 0 to 1, and its `points`.
    completeness, purity, errors : astropy.table.Table
        A row for each range of flux that is not empty.
    """

    summary: dict[str, float]
    matches: Table
    completeness: Table
    purity: Table
    errors: Table
    prefix: ClassVar[str] = "score"

    @property
    def value(self) -> float:
        """The challenge's score."""
        return self.summary["score"]

    def __repr__(self) -> str:
        return f"<Score: {self.value:.2f} from {len(self.matches)} rows>"

    def __str__(self) -> str:
        return score_text(self.summary, self.completeness, self.purity, self.errors)


def score(
    catalog: Any,
    truth: Any,
    *,
    beam: Any = None,
    rest_frequency: Any = None,
    band: Any = None,
    flux_edges: Any = None,
) -> Score | LineScore:
    """Score a catalogue as SKA Science Data Challenge 2 does, and measure it against flux.

    A matched row earns up to 1 point for its accuracy, shared among the rows on one source, and a false
    row costs 1. If the truth is that of `simulate_field`, the run's emission lines are scored instead,
    and no option applies.

    Parameters
    ----------
    catalog : Result, astropy.table.Table or path
        What `find` gave, its catalogue, a run's folder, or a submission to the challenge.
    truth : astropy.table.Table or path
        With `ra dec hi_size flux freq pa inclination w20`, under these names or the challenge's.
    beam : Quantity, str or float, optional
        The FWHM, in arcsec unless it has a unit. By default the catalogue's ``meta["beam_arcsec"]``,
        or 7 for a submission.
    rest_frequency : Quantity, str or float, optional
        In Hz unless it has a unit, or "HI". By default ``meta["rest_hz"]``, or HI for a submission.
    band : two frequencies, optional
        Nothing outside them is matched. By default there is no limit, but for the challenge's
        950 to 1150 MHz on a submission with neither `beam` nor `rest_frequency`.
    flux_edges : sequence or Quantity, optional
        Between the ranges of flux, in Jy Hz unless it has a unit. By default 1, 2, 5, 10 and so on.

    Returns
    -------
    Score or LineScore

    Examples
    --------
    >>> import cubeflow
    >>> _, truth = cubeflow.simulate_cube(sources=4)
    >>> cubeflow.score(truth[:3], truth, beam=7, rest_frequency="HI").value  # three perfect rows
    3.0
    """
    if lists_lines(table := load(truth)):
        if any(option is not None for option in (beam, rest_frequency, band, flux_edges)):
            raise CubeflowError(
                "the truth is optical: beam, rest frequency, band and flux edges do not apply"
            )
        return score_lines(catalog, table)
    given = Comparison.of(catalog, truth, beam, rest_frequency, band, table)
    edges, matches = flux_ranges(flux_edges, given.true["flux"]), match(given)
    false = np.array(matches["truth_row"].mask)
    credits = _credits(Pairs.of(given, np.flatnonzero(~false), matches["truth_row"].compressed()))
    for name, values in credits.items():
        matches[f"credit_{name}"] = MaskedColumn(np.zeros(len(false)), mask=false.copy())
        matches[f"credit_{name}"][~false] = values
    earned = np.mean(list(credits.values()), axis=0) / matches["claims"].compressed()
    matches["points"] = np.full(len(false), -1.0)
    matches["points"][~false] = earned
    summary = {
        "score": float(earned.sum() - false.sum()),
        "rows": len(false),
        "matched": len(earned),
        "false": int(false.sum()),
        "sources": int(given.in_band(given.true).sum()),
        "found": int(matches["best"].sum()),
        "accuracy": float(earned.sum() / max(len(earned), 1)),
        "beam_arcsec": given.beam_arcsec,
        "rest_hz": given.rest_hz,
    }
    tables = (make(given, matches, edges) for make in (completeness_table, purity_table, error_table))
    return Score(summary, matches, *tables)


def _credits(pairs: Pairs) -> dict[str, np.ndarray]:
    """For each property, 1 within its tolerance and tolerance / error beyond."""
    true = pairs.true
    tolerances = {
        "position": 0.3 * np.hypot(2 * pairs.given.beam_arcsec, true["hi_size"]),
        "freq": 0.3 * pairs.given.extents(true)[1],
        "flux": 0.1 * true["flux"],
        "hi_size": 0.3 * true["hi_size"],
        "pa": 10,
        "w20": 0.3 * true["w20"],
        "inclination": 10,
    }
    return {name: 1 / np.maximum(pairs.relative(name, scale), 1) for name, scale in tolerances.items()}

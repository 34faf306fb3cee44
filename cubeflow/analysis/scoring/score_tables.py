"""Completeness, purity and parameter errors in ranges of flux."""

from collections.abc import Iterator
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.analysis.scoring.matching import Pairs
from cubeflow.analysis.scoring.score_setup import Comparison, listed
from cubeflow.core.quantities import C_KMS, positive

JY_HZ = u.Jy * u.Hz
ERROR_UNITS = {
    "position": u.arcsec,
    "velocity": u.km / u.s,
    **dict.fromkeys(("flux", "hi_size", "w20"), u.percent),
    **dict.fromkeys(("pa", "inclination"), u.deg),
}


def flux_ranges(flux_edges: Any, true_flux: np.ndarray) -> np.ndarray:
    """Edges from 0 to infinity. By default 1, 2, 5, 10 and so on, among the true fluxes."""
    if flux_edges is not None:
        return np.unique([0, *(positive(edge, JY_HZ, "flux_edges") for edge in listed(flux_edges)), np.inf])
    steps = np.array([float(f"{digit}e{power}") for power in range(-6, 13) for digit in (1, 2, 5)])
    inside = (steps > true_flux.min(initial=np.inf)) & (steps <= true_flux.max(initial=0))
    return np.r_[0, steps[inside], np.inf]


def completeness_table(given: Comparison, matches: Table, edges: np.ndarray) -> Table:
    """The share of true sources that have a row, by true flux."""
    scored = np.flatnonzero(given.in_band(given.true))
    found = np.isin(scored, matches["truth_row"].compressed())
    rows = [
        (*span, at.sum(), found[at].sum(), found[at].mean())
        for span, at in ranges(given.true["flux"][scored], edges)
    ]
    return _table(rows, {"sources": int, "found": int, "completeness": float})


def purity_table(given: Comparison, matches: Table, edges: np.ndarray) -> Table:
    """The share of rows that are the best row of a true source, by measured flux."""
    false, best = matches["truth_row"].mask, np.asarray(matches["best"])
    rows = [
        (*span, at.sum(), false[at].sum(), (~false & ~best)[at].sum(), best[at].mean())
        for span, at in ranges(given.found["flux"], edges)
    ]
    return _table(rows, {"rows": int, "false": int, "duplicates": int, "purity": float})


def error_table(given: Comparison, matches: Table, edges: np.ndarray) -> Table:
    """The median and the scatter of found less true, for each source's best row, by true flux."""
    best = np.flatnonzero(matches["best"])
    pairs = Pairs.of(given, best, np.asarray(matches["truth_row"])[best])
    errors = {
        "position": pairs.offset("position"),
        "velocity": -C_KMS * pairs.offset("freq") / pairs.true["freq"],
    }
    for name in list(ERROR_UNITS)[2:]:
        scale = pairs.true[name] / 100 if ERROR_UNITS[name] == u.percent else np.ones(len(best))
        known = np.isfinite(given.found[name][best]) & (scale > 0)
        errors[name] = pairs.offset(name) / np.where(known, scale, np.nan)
    rows = [
        (*span, at.sum(), *(figure for values in errors.values() for figure in spread(values[at])))
        for span, at in ranges(pairs.true["flux"], edges)
    ]
    units = {f"{name}_{kind}": ERROR_UNITS[name] for name in errors for kind in ("median", "scatter")}
    table = _table(rows, {"found": int, **dict.fromkeys(units, float)})
    for name, unit in units.items():
        table[name] = np.ma.masked_invalid(table[name].data)
        table[name].unit = unit
    return table


def spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and half the range that holds the middle 68%."""
    known = values[np.isfinite(values)]
    low, median, high = np.percentile(known, [16, 50, 84]) if len(known) else [np.nan] * 3
    return median, (high - low) / 2 if len(known) > 1 else np.nan


def ranges(flux: np.ndarray, edges: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each range that is not empty, and its members. The lowest takes negative and unknown fluxes too."""
    index = np.digitize(np.nan_to_num(flux), edges[1:-1])
    return ((edges[at : at + 2], index == at) for at in np.unique(index))


def _table(rows: list[Any], columns: dict[str, type]) -> Table:
    columns = {"flux_min": float, "flux_max": float, **columns}
    units = {"flux_min": JY_HZ, "flux_max": JY_HZ}
    return Table(rows=rows or None, names=list(columns), dtype=list(columns.values()), units=units)

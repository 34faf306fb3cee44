"""A score as text."""

from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.analysis.scoring.score_tables import ERROR_UNITS

_SHARES = {"completeness", "purity", "expected", "bias", "scatter", "within_error", "share", "lower", "upper"}


def score_text(summary: dict[str, float], completeness: Table, purity: Table, errors: Table) -> str:
    """The summary, then each table that has rows."""
    head = (
        "score {score:.2f}\n"
        "rows: {rows}, of which {matched} matched and {false} false; accuracy {accuracy:.1%}\n"
        "true sources: {sources}, of which {found} found\n"
        "beam {beam_arcsec:.4g} arcsec, rest frequency {mhz:.3f} MHz"
    ).format(**summary, mhz=summary["rest_hz"] / 1e6)
    spreads = errors["flux_min", "flux_max", "found"]
    for name, unit in ERROR_UNITS.items():
        spreads[name] = [_spread(row[f"{name}_median"], row[f"{name}_scatter"]) for row in errors]
        spreads[name].unit = unit
    tables = {
        "Completeness, by true flux": completeness,
        "Purity, by measured flux": purity,
        "Found less true (median ± scatter), by true flux": spreads,
    }
    return "\n\n".join(
        [head, *(f"{title}\n{table_text(table, 'Jy Hz')}" for title, table in tables.items() if len(table))]
    )


def _spread(median: Any, scatter: Any) -> str:
    return "±".join(f"{value:.1f}" for value in (median, scatter) if value is not np.ma.masked) or "--"


def table_text(table: Table, title: str = "") -> str:
    """A table whose first two columns are the ends of ranges."""
    shown = table[table.colnames[2:]]
    spans = [
        f"{low:g} and up" if high == np.inf else f"{low:g} to {high:g}"
        for low, high in table.iterrows(*table.colnames[:2])
    ]
    shown.add_column(spans, name=title or table.colnames[0].removesuffix("_min"), index=0)
    for name in _SHARES & set(shown.colnames):
        shown[name].format = "{:.1%}"
    return "\n".join(line.rstrip() for line in shown.pformat(max_lines=-1, max_width=-1))

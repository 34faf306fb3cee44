"""Name each row's line, and give the redshift and the luminosity that follow."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import ColumnSpec, build_table
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.flux import line_luminosity, luminosity_distance
from cubeflow.core.sky_positions import column, need_columns
from cubeflow.radio.lines import odds
from cubeflow.radio.lines.evidence import ids_of, judge, lines_of
from cubeflow.radio.lines.line_list import UNKNOWN, line_at, line_named
from cubeflow.radio.measure.columns import BLIND_COLUMNS, COLUMNS
from cubeflow.radio.measure.mass import hi_mass

_SECURE = 0.8  # the probability above which a line that has other evidence gets its name
_LISTED = 0.01  # and above which an identification is listed
_CANDIDATE_COLUMNS = {
    "id": ColumnSpec("The row of the catalogue", "meta.id", dtype=int),
    "line": COLUMNS["line"],
    "redshift": ColumnSpec("If the row is this line", "src.redshift"),
    "probability": ColumnSpec("That the row is this line, if it is real", "stat.probability"),
    "line_luminosity": COLUMNS["line_luminosity"]._replace(has_error=False),
}


def identify_lines(
    catalog: Table,
    *,
    line: Any = None,
    redshift: Any = None,
    ids: Any = None,
    blind: bool = False,
    cosmology: Any = None,
) -> Table:
    """A copy of a radio catalogue with each row's `line`, `redshift` and `line_luminosity`.

    `find` does this already. A row keeps the line that the header's rest frequency names. Any other row gets
    a line only if a second line at its place, or a known redshift, makes one at least 80% likely.

    Parameters
    ----------
    catalog : astropy.table.Table
        Of one search, or of several spectral windows.
    line : str or Quantity, optional
        Take every row for this line: a name such as "CO(3-2)" or "[CII]", or a rest frequency.
    redshift : float or array, optional
        Known from elsewhere, for all rows or for each; NaN if unknown. It implies `blind`, and is
        kept in `known_redshift`. By default that column or a `counterpart_redshift` serves.
    ids : sequence of int, optional
        The rows that `line` or `redshift` is for; by default all.
    blind : bool
        Pay no heed to the header's line.
    cosmology
        As for `hi_mass`.

    Returns
    -------
    astropy.table.Table
        Where lines were in doubt, it also has `line_candidates`, `redshift_probability` and `partner`.

    Examples
    --------
    >>> from astropy.table import Table
    >>> pair = Table({"x": [20, 20], "y": [9, 9], "freq": [86.449e9, 115.260e9], "flux": [3e5, 5e5]})
    >>> [(str(row["line"]), round(float(row["redshift"]), 3)) for row in identify_lines(pair)]
    [('CO(3-2)', 3.0), ('CO(4-3)', 3.0)]
    """
    names, rest, is_open, redshift = _given(catalog, line, redshift, ids, blind)
    added: dict[str, Any] = {}
    if is_open.any():
        verdict, rows = judge(catalog, is_open, rest, redshift), np.arange(len(catalog))
        best = verdict.probability.argmax(1)
        chance = verdict.probability[rows, best]
        is_fixed = is_open & (chance >= _SECURE) & verdict.is_supported[rows, best]
        names = np.where(is_fixed, np.array([each.name for each in odds.CANDIDATES])[best], names)
        rest = np.where(is_fixed, odds.REST_HZ[best], rest)
        added["redshift_probability"] = np.where(is_fixed, chance, np.nan)
        added["known_redshift"] = redshift
        added["partner"] = is_fixed * verdict.partner[rows, best]
        added["line_candidates"] = _in_words(
            verdict.probability, odds.redshifts(column(catalog, "freq", u.Hz))
        )
    specs = {name: COLUMNS[name] for name in ("line", "rest_freq")} | (BLIND_COLUMNS if added else {})
    catalog = catalog.copy(copy_data=False)
    catalog.remove_columns([name for name in BLIND_COLUMNS if name in catalog.colnames])
    catalog.update(build_table({"line": names, "rest_freq": rest, **added}, specs, {}))
    return hi_mass(catalog, cosmology)


def line_candidates(
    catalog: Table,
    *,
    redshift: Any = None,
    ids: Any = None,
    blind: bool = False,
    min_probability: float = _LISTED,
) -> Table:
    """The possible identifications of each line that the header does not name, the likeliest first.

    Parameters
    ----------
    catalog, redshift, ids, blind
        As for `identify_lines`.
    min_probability : float
        0 lists every line that would put the source at a redshift from 0 to 12.

    Returns
    -------
    astropy.table.Table
        `id line redshift probability line_luminosity`.
    """
    _, rest, is_open, redshift = _given(catalog, None, redshift, ids, blind)
    chances = judge(catalog, is_open, rest, redshift).probability
    rows, which = np.nonzero(chances > max(min_probability, 0))
    order = np.lexsort((-chances[rows, which], rows))
    rows, which, lines = rows[order], which[order], lines_of(catalog)
    z = odds.REST_HZ[which] / lines.freq[rows] - 1
    luminosity = line_luminosity(lines.flux[rows], odds.REST_HZ[which], z, luminosity_distance(z))
    values = {"id": ids_of(catalog)[rows], "line": [odds.CANDIDATES[n].name for n in which], "redshift": z}
    values |= {"probability": chances[rows, which], "line_luminosity": luminosity}
    return build_table(values, _CANDIDATE_COLUMNS, {})


def inherit_line(rows: Table, parents: Table) -> Table:
    """New rows, with what was known of the line of the rows that they were split or joined from."""
    if "line" not in parents.colnames or len(names := set(parents["line"]) - {UNKNOWN}) != 1:
        return rows
    parent = parents[parents["line"] == names.pop()][:1]
    if np.isnan(column(parent, "redshift_probability")[0]):  # the header or the user named it
        return (
            rows if set(rows["line"]) <= set(parent["line"]) else identify_lines(rows, line=parent["line"][0])
        )
    # A second line will speak for the new rows too.
    return rows if parent["partner"][0] else identify_lines(rows, redshift=parent["redshift"][0])


def _given(catalog: Table, line: Any, redshift: Any, ids: Any, blind: bool) -> tuple[np.ndarray, ...]:
    """Each row's line and rest frequency as they were given, whether it is open, and any given redshift."""
    if "n_lines" in catalog.colnames:
        raise CubeflowError("this is an optical catalogue, whose lines `find` has identified")
    need_columns(catalog, ("freq", "flux"), "identifying lines")
    if line is not None and (blind or redshift is not None):
        raise SettingError(f"give either line or {'blind' if redshift is None else 'redshift'}, not both")
    count, chosen = len(catalog), _chosen(catalog, ids)
    if {"line", "rest_freq"} <= set(catalog.colnames):
        names, rest = np.array(catalog["line"], str), column(catalog, "rest_freq", u.Hz)
    elif found := line_at(catalog.meta.get("rest_hz")):
        names, rest = np.full(count, found.name), np.full(count, catalog.meta["rest_hz"])
    else:
        names, rest = np.full(count, UNKNOWN), np.full(count, np.nan)
    known = column(catalog, "known_redshift")
    is_open = np.isnan(rest) | np.isfinite(column(catalog, "redshift_probability")) | blind
    if line is not None:
        named, is_open = line_named(line), is_open & ~chosen
        names, rest = np.where(chosen, named.name, names), np.where(chosen, named.rest_hz, rest)
    elif redshift is not None:
        known, is_open = np.where(chosen, _checked(redshift, count), known), is_open | chosen
    is_open &= column(catalog, "freq", u.Hz) > 0
    return np.where(is_open, UNKNOWN, names), np.where(is_open, np.nan, rest), is_open, known


def _chosen(catalog: Table, ids: Any) -> np.ndarray:
    own = ids_of(catalog).astype(str)
    wanted = own if ids is None else np.char.strip(np.atleast_1d(ids).astype(str))
    if len(absent := np.setdiff1d(wanted, own)):
        raise SettingError(f"no source has the id {absent[0]}")
    return np.isin(own, wanted)


def _checked(redshift: Any, rows: int) -> np.ndarray:
    try:
        known: np.ndarray = np.broadcast_to(np.ma.filled(np.ma.asarray(redshift, float), np.nan), rows)
    except (TypeError, ValueError):
        known = np.array([np.inf])
    if ((known < -0.01) | (known > 20)).any():
        raise SettingError(f"redshift must be from 0 to 20: one, or one for each of the {rows} rows")
    return known


def _in_words(chances: np.ndarray, redshifts: np.ndarray) -> list[str]:
    """The three likeliest of each row."""
    return [
        "; ".join(f"{odds.CANDIDATES[n].name} z={z[n]:.4f} p={p[n]:.2f}" for n in best if p[n] >= _LISTED)
        or "none"
        for p, z, best in zip(chances, redshifts, np.argsort(-chances)[:, :3], strict=True)
    ]

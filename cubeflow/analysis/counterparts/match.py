"""Match a catalogue to the user's own."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, Table

from cubeflow.analysis.counterparts.entries import entries_of
from cubeflow.analysis.counterparts.likelihood import Pairs, Places, likelihood_ratios, probabilities
from cubeflow.core.catalog import ColumnSpec, build_table
from cubeflow.core.column_names import known_as
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.quantities import C_KMS
from cubeflow.core.rest_motions import MOTIONS, doppler_factor
from cubeflow.core.sky_positions import column, on_sphere, sky_names, sky_positions
from cubeflow.io.tables.positions import as_table

# Each name follows the prefix.
COUNTERPART_COLUMNS = {
    "": ColumnSpec("The counterpart's name, or none", "meta.id.cross", dtype=str),
    "_probability": ColumnSpec("That it is the counterpart", "stat.probability"),
    "_separation": ColumnSpec("Its distance from the source", "pos.angDistance", "arcsec"),
    "_offset": ColumnSpec(
        "Its velocity, in the source's rest frame", "spect.dopplerVeloc;arith.diff", "km/s"
    ),
    "_ra": ColumnSpec("Its right ascension in the ICRS", "pos.eq.ra", "deg"),
    "_dec": ColumnSpec("Its declination in the ICRS", "pos.eq.dec", "deg"),
    "_redshift": ColumnSpec("Its redshift", "src.redshift", has_error=True),
    "_row": ColumnSpec("Its row in the list, from 1; 0 for none", "meta.record", dtype=int),
    "_candidates": ColumnSpec("The likeliest entries, with their probabilities", "meta.note", dtype=str),
}
_LISTED = 0.05  # the least probability of a candidate
# Chosen: how far a source lies from its counterpart beyond its error, as shares of its size and its beam, and
# for the astrometry in arcsec. Likewise in velocity, as a share of its width, and in km/s.
_SIZE, _BEAM, _ASTROMETRY = 0.12, 0.05, 0.2
_WIDTH, _RADIO_KMS, _OPTICAL_KMS = 0.12, 35.0, 150.0


def match_counterparts(
    catalog: Table,
    entries: Any,
    *,
    magnitude: str | None = None,
    min_probability: float = 0.5,
    prefix: str = "counterpart",
) -> Table:
    """A copy of a catalogue with each source's counterpart in another, found by position and redshift.

    Parameters
    ----------
    catalog : astropy.table.Table
        From a radio or an optical search.
    entries : path or table
        With `ra dec` or `l b`, and any `name`, heliocentric `redshift` or `velocity`, and magnitude.
        Give the whole list around the sources, since its density sets the odds of a chance match.
    magnitude : str, optional
        The column of magnitudes, or "none". By default the first that is named like `mag`, `rmag` or `mag_r`.
    min_probability : float
        Below this a source has no counterpart, and the entry is only among its candidates.
    prefix : str
        Of the new columns. Those of an earlier match with the same prefix are replaced.

    Returns
    -------
    astropy.table.Table
        With `counterpart`, `counterpart_probability` and more, and the list's other columns.

    Examples
    --------
    >>> from astropy.table import Table
    >>> catalog = Table({"ra": [150.0], "dec": [2.0], "redshift": [0.02]}, meta={"beam_arcsec": 30})
    >>> galaxies = {"name": ["far", "near"], "ra": [150.0, 150.0005], "dec": [2.0, 2.0], "z": [0.3, 0.0201]}
    >>> print(match_counterparts(catalog, galaxies)["counterpart"][0])
    near
    """
    if not 0 <= min_probability <= 1:
        raise SettingError(f"min_probability must be from 0 to 1, not {min_probability}")
    if not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII) or (
        _columns_from(catalog, prefix) and f"{prefix}_separation" not in catalog.colnames
    ):
        raise SettingError(
            f"prefix must be a word with which none of the catalogue's columns begins, not {prefix!r}"
        )
    sources, sigma = _sources(catalog)
    try:
        listed = entries_of(table := as_table(entries), magnitude)
    except CubeflowError as error:
        raise error.about(entries) from None
    pairs = likelihood_ratios(sources, sigma, listed.places)
    chances, fraction = probabilities(pairs, len(catalog), listed.magnitudes)
    order = np.lexsort((-chances, pairs.source))
    pairs, chances = Pairs(*(values[order] for values in pairs)), chances[order]
    rows, best = np.unique(pairs.source, return_index=True)
    rows, best = (each[chances[best] >= min_probability] for each in (rows, best))

    def by_source(values: Any, gap: Any = np.nan) -> np.ndarray:
        spread = np.full(len(catalog), gap, np.result_type(values, np.array(gap)))
        spread[rows] = values
        return spread

    entry, places = pairs.entry[best], listed.places
    values: dict[str, Any] = {
        "_probability": chances[best],
        "_separation": pairs.arcsec[best],
        "_offset": pairs.kms[best],
    }
    values |= {"_ra": listed.ra[entry], "_dec": listed.dec[entry], "_redshift": places.redshift[entry]}
    stated = (places.kms * (1 + places.redshift) / C_KMS)[entry]
    values["_redshift_err"] = np.where(stated > 0, stated, np.nan)
    values = {name: by_source(each) for name, each in values.items()}
    values |= {"": by_source(listed.names[entry], "none"), "_row": by_source(entry + 1, 0)}
    values["_candidates"] = _in_words(pairs, chances, listed.names, len(catalog))
    specs = {prefix + end: spec for end, spec in COUNTERPART_COLUMNS.items()}
    added = build_table({prefix + end: each for end, each in values.items()}, specs, {})
    _add_their_columns(added, table, prefix, values["_row"])
    catalog = catalog.copy()
    catalog.remove_columns(_columns_from(catalog, prefix))
    catalog.update(added)
    catalog.meta[f"{prefix}_fraction"] = round(fraction, 3)
    return catalog


def _columns_from(catalog: Table, prefix: str) -> list[str]:
    return [name for name in catalog.colnames if f"{name}_".startswith(f"{prefix}_")]


def _sources(catalog: Table) -> tuple[Places, np.ndarray]:
    """With barycentric redshifts; and the scatter in arcsec from their counterparts."""
    redshift, meta = column(catalog, "redshift"), catalog.meta
    if (positions := sky_positions(catalog)) is None:
        if len(catalog):
            raise CubeflowError("matching needs positions on the sky, and this catalogue has none")
        return Places(np.zeros((0, 3)), redshift, redshift), redshift
    if (frame := meta.get("redshift_frame")) in MOTIONS:
        redshift = (1 + redshift) * doppler_factor(positions, frame, "BARYCENT") - 1
    # A doubtful redshift must not rule out the entry that could correct it.
    redshift[column(catalog, "redshift_probability") < 0.9] = np.nan
    size, width = (
        np.nan_to_num(column(catalog, *each)) for each in (("major", u.arcsec), ("w20", u.km / u.s))
    )
    error = np.hypot(
        *(np.nan_to_num(column(catalog, f"{name}_err", u.arcsec)) for name in sky_names(catalog))
    )
    beam = meta.get("beam_arcsec") or meta.get("seeing_arcsec") or 3 * meta.get("pixel_arcsec", 1)
    sigma = np.sqrt(error**2 / 2 + (_SIZE * size) ** 2 + (_BEAM * beam) ** 2 + _ASTROMETRY**2)
    kms = np.hypot(_WIDTH * width, _OPTICAL_KMS if "n_lines" in catalog.colnames else _RADIO_KMS)
    kms = np.hypot(kms, np.nan_to_num(C_KMS * column(catalog, "redshift_err") / (1 + redshift)))
    return Places(on_sphere(positions.icrs.ra.deg, positions.icrs.dec.deg), redshift, kms), sigma


def _in_words(pairs: Pairs, chances: np.ndarray, names: np.ndarray, sources: int) -> list[str]:
    texts: list[list[str]] = [[] for _ in range(sources)]
    for at in np.flatnonzero(chances >= _LISTED):
        texts[pairs.source[at]].append(f"{names[pairs.entry[at]]} p={chances[at]:.2f}")
    return ["; ".join(each[:3]) or "none" for each in texts]


def _add_their_columns(added: Table, table: Table, prefix: str, rows: np.ndarray) -> None:
    """Those of the list that `added` does not stand for. `rows` count from 1."""
    for name in table.colnames:
        label, theirs = f"{prefix}_" + re.sub(r"\W+", "_", name, flags=re.ASCII), table[name]
        is_plain = (
            getattr(theirs, "ndim", 0) == 1 and getattr(theirs, "dtype", np.dtype("O")).kind in "biufUS"
        )
        if (
            is_plain
            and len(table)
            and known_as(name) not in ("ra", "dec", "name")
            and label not in added.colnames
        ):
            own = MaskedColumn(theirs)[np.maximum(rows - 1, 0)]
            added[label] = MaskedColumn(
                own.astype(str) if own.dtype.kind == "S" else own, mask=own.mask | (rows == 0)
            )

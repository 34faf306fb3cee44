"""Gather the evidence on each line of a catalogue: the rows at its place, the bands, any known redshift."""

from collections.abc import Iterator
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column, on_sphere, sky_names
from cubeflow.radio.lines import odds

_TRUST = 0.98  # in a redshift that the user gives
_MOST_NEIGHBOURS = 16


class Verdict(NamedTuple):
    """By (row, candidate)."""

    probability: np.ndarray
    is_supported: np.ndarray  # by a second line or a known redshift, and not by the prior alone
    partner: np.ndarray  # the id of the likeliest other line of the galaxy, or 0


def ids_of(catalog: Table) -> np.ndarray:
    """Each row's `id`, or else its number."""
    return np.asarray(catalog["id"]) if "id" in catalog.colnames else np.arange(1, len(catalog) + 1)


def lines_of(catalog: Table) -> odds.Lines:
    """With typical values for what a row lacks."""
    freq, snr = column(catalog, "freq", u.Hz), column(catalog, "snr")
    flux = column(catalog, "flux", u.Jy * u.Hz) * C_KMS / freq
    return odds.Lines(
        freq,
        np.where(flux > 0, flux, np.nan),
        np.where(snr > 0, snr, 6.0),
        np.nan_to_num(column(catalog, "w50", u.km / u.s), nan=300),
        np.nan_to_num(C_KMS * column(catalog, "freq_err", u.Hz) / freq),
        np.nan_to_num(1 - column(catalog, "reliability")),
    )


def judge(catalog: Table, is_open: np.ndarray, rest: np.ndarray, redshift: np.ndarray) -> Verdict:
    """Of the open rows. `rest` is the rest frequency of the others, and `redshift` is the user's."""
    lines, ids, bands = lines_of(catalog), ids_of(catalog), _bands(catalog)
    known, error, trust = _known_redshifts(catalog, redshift)
    weights = odds.prior(lines) * is_open[:, None]
    support, partner = np.zeros(weights.shape), np.zeros(weights.shape, int)
    for row, near, closeness in _neighbours(catalog, is_open, lines):
        likelihood, shared = odds.other_lines(lines.rows(row), lines.rows(near), closeness, bands)
        weights[row] *= likelihood
        if len(near):
            support[row] = shared.max(0)
            partner[row] = ids[near][shared.argmax(0)] * (support[row] > 0.5)
        if len(named := near[np.isfinite(rest[near])]) and np.isnan(known[row]):
            known[row], error[row], trust[row] = rest[named[0]] / lines.freq[named[0]] - 1, 0, 0.9
    likelihood, is_right = odds.known_redshift(lines, known, error, trust)
    is_supported = np.maximum(support, is_right) > 0.5
    return Verdict(np.nan_to_num(odds.posterior(weights * likelihood)), is_supported, partner)


def _known_redshifts(catalog: Table, given: np.ndarray) -> list[np.ndarray]:
    """Each row's redshift from the user or its counterpart, its error, and the chance that it is right."""
    known, error, chance = (
        np.where(np.isnan(given), column(catalog, f"counterpart_{name}"), np.nan)
        for name in ("redshift", "redshift_err", "probability")
    )
    return [np.fmax(given, known), np.nan_to_num(error), _TRUST * np.nan_to_num(chance, nan=1)]


def _bands(catalog: Table) -> np.ndarray:
    """The searched ranges of frequency, in order and with overlaps joined."""
    joined: list[list[float]] = []
    for low, high in sorted(map(sorted, catalog.meta.get("bands_hz") or ())):
        if joined and low <= joined[-1][1]:
            joined[-1][1] = max(high, joined[-1][1])
        else:
            joined.append([low, high])
    return np.array(joined)


def _neighbours(catalog: Table, is_open: np.ndarray, lines: odds.Lines) -> Iterator[tuple]:
    """For each open row: its index, the rows at its place, and how well each agrees in position."""
    from scipy.spatial import KDTree  # slow to import

    points = on_sphere(*(column(catalog, name, u.deg) for name in sky_names(catalog)))
    beam = catalog.meta.get("beam_arcsec") or 3 * catalog.meta.get("pixel_arcsec", 0.5)
    reach = np.fmax(beam, column(catalog, "major", u.arcsec) / 2)
    if np.isnan(points).all():
        points, reach = np.column_stack([column(catalog, axis) for axis in "xy"]), np.full(len(catalog), 3.0)
    placed = np.flatnonzero(np.isfinite(points).all(1) & (lines.freq > 0))
    tree = KDTree(points[placed])
    for row in placed[is_open[placed]]:
        distances, found = tree.query(
            points[row], _MOST_NEIGHBOURS + 1, distance_upper_bound=1.5 * reach[row]
        )
        near, distances = placed[found[np.isfinite(distances)]], distances[np.isfinite(distances)]
        yield row, near[near != row], np.exp(-2 * (distances[near != row] / reach[row]) ** 2)

"""Pair catalogue rows with true sources by the rules of SKA Science Data Challenge 2."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord, angular_separation
from astropy.cosmology import FlatLambdaCDM
from astropy.table import MaskedColumn, Table
from scipy.spatial import KDTree

from cubeflow.analysis.scoring.score_setup import Comparison
from cubeflow.io.tables.challenge import PLACE, Sources

MAX_DISTANCE = 5.0
_COSMOLOGY = FlatLambdaCDM(H0=67, Om0=0.32)
_FIELD_CENTRE_DEG, _FIELD_RADIUS_DEG = (180.0, -30.0), 5.0
_ARCSEC = np.radians(1 / 3600)


def match_sources(
    catalog: Any, truth: Any, *, beam: Any = None, rest_frequency: Any = None, band: Any = None
) -> Table:
    """Find the true source that goes with each row of a catalogue, as SKA Science Data Challenge 2 does.

    Parameters
    ----------
    catalog, truth, beam, rest_frequency, band
        As for `score`.

    Returns
    -------
    astropy.table.Table
        A row for each of the catalogue's, in its order. `truth_row` is the 0-based row of its true source,
        and is masked for a false detection. `distance` combines the errors in position, frequency, flux,
        size and width. `claims` counts the rows that chose this source, and `best` marks the nearest.
    """
    return match(Comparison.of(catalog, truth, beam, rest_frequency, band))


def match(given: Comparison) -> Table:
    """`match_sources`, for inputs that are already read."""
    rows, true_rows = _neighbours(given)
    pairs = Pairs.of(given, rows, true_rows)
    near = pairs.within_reach()
    rows, true_rows, distance = rows[near], true_rows[near], pairs.distance()[near]
    chosen = _least(rows, distance, true_rows)
    rows, true_rows, distance = rows[chosen], true_rows[chosen], distance[chosen]
    claims = np.bincount(true_rows)[true_rows]  # a claim that is then rejected still takes its share
    best = np.isin(np.arange(len(rows)), _least(true_rows, distance, rows))
    accepted, count = distance < MAX_DISTANCE, len(given.found["ra"])
    matches = Table()
    for name, values in {"truth_row": true_rows, "distance": distance, "claims": claims}.items():
        matches[name] = MaskedColumn(np.zeros(count, values.dtype), mask=np.ones(count, bool))
        matches[name][rows[accepted]] = values[accepted]
    matches["best"] = np.isin(np.arange(count), rows[accepted & best])
    return matches


@dataclass(frozen=True)
class Pairs:
    """Catalogue rows beside true sources. An unknown value counts as the 0 that a submission would hold."""

    found: Sources
    true: Sources
    given: Comparison

    @classmethod
    def of(cls, given: Comparison, rows: np.ndarray, true_rows: np.ndarray) -> "Pairs":
        """Take these rows of the catalogue and of the truth."""
        found = {name: np.nan_to_num(values[rows]) for name, values in given.found.items()}
        return cls(found, {name: values[true_rows] for name, values in given.true.items()}, given)

    def offset(self, name: str) -> np.ndarray:
        """Found less true. For "position", the separation in arcsec."""
        if name == "position":
            return _separation(self.found, self.true["ra"], self.true["dec"]) / _ARCSEC
        difference = self.found[name] - self.true[name]
        return (difference + 180) % 360 - 180 if name == "pa" else difference

    def relative(self, name: str, scale: Any) -> np.ndarray:
        """The size of an offset in units of `scale`; infinite where that is 0."""
        size = abs(self.offset(name))
        return np.divide(size, scale, out=np.full(size.shape, np.inf), where=np.asarray(scale) > 0)

    def distance(self) -> np.ndarray:
        """The five errors that choose between candidates, in quadrature."""
        size, width = self.given.extents(self.true)
        scales = {"position": size, "freq": width, "hi_size": size} | {
            name: self.true[name] for name in ("flux", "w20")
        }
        return np.sqrt(sum(self.relative(name, scale) ** 2 for name, scale in scales.items()))

    def within_reach(self) -> np.ndarray:
        """Whether the row lies within the source's extents, and the source within the row's sphere."""
        size, width = self.given.extents(self.true)
        inside = (self.relative("position", size) < 1) & (self.relative("freq", width) < 1)
        size, width = self.given.extents(self.found)
        depth, true_depth = self._depth(self.found["freq"]), self._depth(self.true["freq"])
        radius = np.maximum(abs(depth) * size * _ARCSEC, abs(depth - self._depth(self.found["freq"] + width)))
        # The challenge's space is laid out around its field's centre, and is distorted far from there.
        in_field = _separation(self.true, *_FIELD_CENTRE_DEG) < np.radians(_FIELD_RADIUS_DEG)
        centre = _sky(np.where(in_field, np.c_[list(_FIELD_CENTRE_DEG)], [self.true["ra"], self.true["dec"]]))
        apart = _space(centre, self.found, depth) - _space(centre, self.true, true_depth)
        return inside & (np.linalg.norm(apart, axis=0) <= radius)

    def _depth(self, frequency: np.ndarray) -> np.ndarray:
        """The angular diameter distance in Mpc, which is negative for a blueshift."""
        stretch = self.given.rest_hz / frequency
        return _COSMOLOGY.comoving_distance(stretch - 1).value / stretch


def _neighbours(given: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Every (row, true row) with the row in a box around the source that holds its extents."""
    rows, true_rows = (
        np.flatnonzero(given.in_band(each) & np.isfinite(sum(each[name] for name in PLACE)))
        for each in (given.found, given.true)
    )
    size, width = (extent[true_rows] for extent in given.extents(given.true))
    if not len(rows) or not width.any():
        return rows[:0], true_rows[:0]
    per_hz = np.median(size) / np.median(width[width > 0])  # makes the usual source's box a cube

    def points(sources: Sources, at: np.ndarray) -> np.ndarray:
        directions = _sky([sources["ra"][at], sources["dec"][at]]).cartesian.xyz.value
        return np.column_stack([*directions / _ARCSEC, sources["freq"][at] * per_hz])

    groups = KDTree(points(given.found, rows)).query_ball_point(
        points(given.true, true_rows), 1.001 * np.maximum(size, width * per_hz), p=np.inf
    )
    return rows[np.fromiter(chain.from_iterable(groups), int)], np.repeat(true_rows, list(map(len, groups)))


def _least(groups: np.ndarray, values: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """The index of the least value in each group."""
    order = np.lexsort((ties, values, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def _separation(sources: Sources, ra: Any, dec: Any) -> np.ndarray:
    return angular_separation(*map(np.radians, (sources["ra"], sources["dec"], ra, dec)))


def _sky(degrees: Any) -> SkyCoord:
    return SkyCoord(*degrees, unit=u.deg)


def _space(centre: SkyCoord, sources: Sources, depth: np.ndarray) -> np.ndarray:
    """Mpc east and north of the centre, and along the line of sight."""
    east, north = centre.spherical_offsets_to(_sky([sources["ra"], sources["dec"]]))
    return depth * np.array([east.rad, north.rad, np.ones(len(depth))])

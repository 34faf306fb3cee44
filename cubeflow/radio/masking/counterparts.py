"""What the positions in a catalogue say of one galaxy or two."""

from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.geometry import Geometry
from cubeflow.io.tables.positions import as_table, locate_sources
from cubeflow.radio.masking.features import mean_and_covariance
from cubeflow.radio.masking.pieces import Pieces
from cubeflow.radio.masking.tuning import TUNING


def locate_positions(positions: Any, geometry: Geometry) -> Table | None:
    """The `x y z` of a list, from a path or a table; z is NaN for a galaxy without a redshift."""
    return None if positions is None else locate_sources(as_table(positions), geometry, spectral=False)


def listed_positions(positions: Any, geometry: Geometry) -> np.ndarray:
    """Rows of (z, y, x) of those that have a place on the sky."""
    if (located := locate_positions(positions, geometry)) is None:
        return np.zeros((0, 3))
    places = np.column_stack([located[axis] for axis in "zyx"])
    return places[np.isfinite(places[:, 1:]).all(1)]


def counterpart_odds(pieces: Pieces, listed: np.ndarray) -> np.ndarray | float:
    """The log likelihood ratio, at each border, of rows of (z, y, x) in the cutout's cells.

    A galaxy has one entry near its centre, or none; other entries lie at random. So two entries on two
    pieces favour two galaxies, and one entry between them favours one. An entry's z may be NaN.
    """
    if not len(listed):
        return 0.0
    first, second = pieces.moments[np.array(pieces.borders[:2])]
    one, other, both = (_match(each, pieces.to_place, listed) for each in (first, second, first + second))
    apart = (1 + one.sum(1)) * (1 + other.sum(1)) - (one * other).sum(1)  # no entry serves twice
    return np.log((1 + both.sum(1)) / apart)


def _match(moments: np.ndarray, to_place: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """The odds, by (piece, entry), that the entry is at the centre of that piece."""
    mean, covariance = mean_and_covariance(moments, to_place)
    offsets = np.nan_to_num(listed) @ to_place.T - mean[:, None]
    errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[:, None] * [
        1,
        *[TUNING.counterpart_offset] * 2,
    ]
    squares = (offsets / errors) ** 2
    squares[:, np.isnan(listed[:, 0]), 0] = 0
    return TUNING.counterpart_odds * np.exp(-0.5 * squares.sum(-1))

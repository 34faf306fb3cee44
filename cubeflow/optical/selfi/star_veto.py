"""Around a very bright star, keep only the lines that the default finder vouches for.

Such a star leaks into the sky's model, and its subtraction leaves rings and plateaus. They are faint in any
one seeing disc, but a wide ellipse sums them to a sure line. `find_lines` has the tests that reject them.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import spatial

from cubeflow.optical.cleaning.starless import StarlessNoise
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.matched.search import find_lines

_BRIGHT = 10.0  # a star's `core_scatter`; about 19th magnitude in a deep field
_SAME, _BLEND = 1.0, 3.5  # widths; `find_lines` gives one peak for a blend as wide as the second
_ROUGH = 3.0  # where the scatter that is left exceeds this, what lies beside a line is the star's residual
_LEAST_RELIABILITY = 0.04  # of a peak that is worth a chain


@dataclass(frozen=True)
class StarVeto:
    """The sky around the brightest stars, and the default finder's lines."""

    sky: np.ndarray  # (y, x)
    lines: np.ndarray  # rows of (z, y, x, snr, reliability)
    scatter: Scatter
    widths: np.ndarray  # of a faint line along (z, y, x)

    @classmethod
    def of(
        cls, cube: xr.DataArray, noise: StarlessNoise, scatter: Scatter, widths: np.ndarray, tile: Any
    ) -> Self:
        """This reads the cube once more if any star is bright enough."""
        sky, lines = np.zeros(noise.shape[1:], bool), np.zeros((0, 5))
        for star in noise.stars:
            sky[star.sky] |= star.core_scatter > _BRIGHT
        if sky.any():
            found = find_lines(cube, noise, tile=tile)
            lines = np.column_stack([found[name] for name in ("z", "y", "x", "snr", "reliability")])
        return cls(sky, lines[lines[:, 4] > _LEAST_RELIABILITY], scatter, widths)

    def proposals(self, peaks: np.ndarray) -> np.ndarray:
        """Those of the max-test's rows of (z, y, x, snr) that pass, and the lines that it lacks."""
        peaks = peaks[~self._covers(peaks) | ((peaks[:, 3] > 0) & (self._support(peaks) > 0))]
        tree = spatial.KDTree(peaks[peaks[:, 3] > 0, :3] / self.widths)
        new = self.lines[self._covers(self.lines) & (tree.query(self.lines[:, :3] / self.widths)[0] > _SAME)]
        return np.concatenate([peaks, np.column_stack([self._voxels(new).T, new[:, 3]])])

    def limit(self, objects: Table) -> None:
        """Lower the `reliability` of each object near a star to that of the line to which it belongs."""
        places = np.column_stack([objects[axis] for axis in "zyx"])
        most = np.where(self._covers(places), self._support(places), 1)
        objects["reliability"] = np.minimum(objects["reliability"], most)

    def _voxels(self, rows: np.ndarray) -> np.ndarray:
        last = np.subtract((len(self.scatter.level), *self.sky.shape), 1)
        return rows[:, :3].round().astype(int).clip(0, last).T

    def _covers(self, rows: np.ndarray) -> np.ndarray:
        return self.sky[*self._voxels(rows)[1:]]

    def _support(self, rows: np.ndarray) -> np.ndarray:
        """The reliability of the nearest line, or 0 if that is out of reach."""
        distance, nearest = spatial.KDTree(self.lines[:, :3] / self.widths).query(rows[:, :3] / self.widths)
        reach = np.where(self.scatter.from_continuum(*self._voxels(rows), size=0) > _ROUGH, _SAME, _BLEND)
        return np.append(self.lines[:, 4], 0)[nearest] * (distance < reach)

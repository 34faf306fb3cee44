"""The masks of the resolved sources' lines, as a run keeps them."""

from dataclasses import dataclass

import numpy as np

_SAME_PLANE = 0.01


@dataclass(frozen=True, repr=False)
class LineMasks:
    """One mask for each line of each resolved source. No two share a voxel.

    Attributes
    ----------
    source, z : (mask,) arrays
        The line's entries in the table of lines.
    runs : (n, 4) array
        Rows of (z, y, first x, last x + 1).
    mask : (n,) array
        The mask that each run belongs to.
    points : (k, 2) array
        The (y, x) of the quasars and stars that were subtracted with their lines, before any mask was made.
    """

    source: np.ndarray
    z: np.ndarray
    runs: np.ndarray
    mask: np.ndarray
    points: np.ndarray

    def __repr__(self) -> str:
        return f"<LineMasks of {len(self.z)} lines>"

    def runs_of(self, source: int, z: float) -> np.ndarray:
        """The runs of one line; none if its source is compact."""
        masks = np.flatnonzero((self.source == source) & (abs(self.z - z) < _SAME_PLANE))
        return self.runs[np.isin(self.mask, masks)]


NO_MASKS = LineMasks(
    np.zeros(0, int), np.zeros(0), np.zeros((0, 4), "int32"), np.zeros(0, int), np.zeros((0, 2))
)

"""The masks of a set of sources."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.mask_runs import LEFT, RIGHT


@dataclass(frozen=True, repr=False)
class Masks:
    """Disjoint masks, whose memory follows the sources' size and not the cube's.

    Attributes
    ----------
    peaks : astropy.table.Table
        The strongest peak of each source, in falling strength.
    runs : (n, 4) array
        Rows of (z, y, first x, last x + 1), grouped by source.
    source : (n,) array
        The row of `peaks` that each run belongs to.
    margin : (n,) bool array
        Whether a run lies in the margin around the detected emission. A clipped outline favours
        positive noise, so fluxes include the margin; shapes are less noisy without it.
    absorbed : array
        The rows of the table given to `grow_masks` that stand for no source of their own.
    peak_snr : array or None
        The signed signal-to-noise ratio of every peak of the search, the negative ones included.
    """

    peaks: Table
    runs: np.ndarray
    source: np.ndarray
    margin: np.ndarray
    absorbed: np.ndarray
    peak_snr: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.peaks)

    def __repr__(self) -> str:
        return f"<Masks of {len(self)} sources>"

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.searchsorted(self.source, np.arange(len(self) + 1))

    @property
    def voxels(self) -> np.ndarray:
        """The size of each mask."""
        return np.bincount(self.source, self.runs[:, RIGHT] - self.runs[:, LEFT], len(self)).astype(int)

    def span(self, source: int) -> slice:
        """The runs of one source."""
        return slice(self._edges[source], self._edges[source + 1])

    def select(self, keep: np.ndarray) -> "Masks":
        """The sources for which `keep` is true."""
        keep = np.asarray(keep)
        if keep.all():  # the runs of a survey are too many to copy for nothing
            return replace(self, peaks=self.peaks[keep])
        kept = keep[self.source]
        source = (np.cumsum(keep, dtype="int32") - 1)[self.source[kept]]
        runs = self.runs.compress(kept, 0)
        return replace(self, peaks=self.peaks[keep], runs=runs, source=source, margin=self.margin[kept])

    def numbered(self, ids: Any, at_least: int = 0) -> "Masks":
        """With the n-th mask that of the id n. Other places, up to `at_least`, hold empty masks."""
        places = np.asarray(ids, int) - 1
        peaks = np.zeros(max(places.max(initial=-1) + 1, at_least), self.peaks.dtype)
        peaks[places] = self.peaks.as_array()
        order = np.argsort(source := places[self.source], kind="stable")
        table = Table(peaks, meta=self.peaks.meta)
        return replace(
            self, peaks=table, runs=self.runs[order], source=source[order], margin=self.margin[order]
        )

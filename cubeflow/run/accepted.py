"""Sources that were accepted by eye stay in a rerun's catalogue, though they fall below its cut."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
from astropy.table import Table

from cubeflow.run.mark_matching import match_marks, places_of

log = logging.getLogger("cubeflow")


@dataclass(frozen=True)
class AcceptedMarks:
    """What a finder needs to know of a table of marks: see `Accepted`."""

    marks: Table

    def absent_from(self, catalog: Table, lines: Table | None = None) -> Self | None:
        is_free = ~np.isin(np.arange(len(self.marks)), match_marks(places_of(catalog, lines), self.marks))
        lost = self.marks[is_free & (self.marks["mark"] == "accept") & ~(self.marks["absorber"] > 0)]
        return type(self)(lost) if len(lost) else None

    def among(self, catalog: Table, lines: Table | None = None) -> np.ndarray:
        if (found := match_marks(places_of(catalog, lines), self.marks) >= 0).any():
            log.info("kept below the reliability cut, as accepted: %d", found.sum())
        return found

"""The hand-set numbers of the optical search, a stage at a time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchTuning:
    widest_flaw: int = 4
    sharpest_source: float = 0.9
    sharpest_line: float = 0.75
    source_misfit: float = 0.02
    undersampled: float = 1.5
    flaw_penalty: float = 6
    deepest_trough: float = 3.3


SEARCH = SearchTuning()

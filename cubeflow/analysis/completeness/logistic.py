"""The chance of being found, as a logistic function of a source's properties."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Logistic:
    """Log odds that are linear in some values."""

    centre: np.ndarray
    terms: np.ndarray  # the log odds at the centre, then their slopes

    @classmethod
    def fit(cls, values: np.ndarray, found: np.ndarray) -> Self:
        """By Newton's method. A weak prior on the terms keeps them finite when the step is sharp."""
        centre = values.mean(0)
        design, terms = np.c_[np.ones(len(values)), values - centre], np.zeros(len(centre) + 1)
        for _ in range(25):
            chance = special.expit(design @ terms)
            curvature = design.T * chance * (1 - chance) @ design + 0.01 * np.eye(len(terms))
            terms += (step := np.linalg.solve(curvature, design.T @ (found - chance) - 0.01 * terms))
            if abs(step).max() < 1e-6:
                break
        return cls(centre, terms)

    def chance(self, values: np.ndarray) -> np.ndarray:
        return special.expit(self.terms[0] + (values - self.centre) @ self.terms[1:])

    def level(self, chance: float) -> float:
        """Where a fit in one variable rises through this chance."""
        rises = self.terms[1] > 0
        return self.centre[0] + (special.logit(chance) - self.terms[0]) / self.terms[1] if rises else np.nan

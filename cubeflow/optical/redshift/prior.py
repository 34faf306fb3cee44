"""What is expected of an object before its spectrum is seen: its lines, and the range of its redshift."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cubeflow.core.line_list import centroid_of, form_of
from cubeflow.optical.redshift import ratios
from cubeflow.optical.redshift.line_profiles import PLAIN, Form
from cubeflow.optical.redshift.tuning import PRIORS


class ListedLine(NamedTuple):
    """A line of the user's list. One that cubeflow knows has cubeflow's name and wavelength."""

    name: str
    rest: float  # in Å and in vacuum
    strength: float  # its flux, relative to the others of the list


@dataclass(frozen=True)
class Prior:
    """cubeflow's lines with the user's. The arrays go by `names`.

    What the user rules out keeps a little of its odds. An object that plainly lies outside the range, or
    whose lines the list lacks, is then still one object, and is not forced into a wrong redshift.
    """

    redshifts: tuple[float, float] = (-math.inf, math.inf)
    listed: tuple[ListedLine, ...] = ()

    @cached_property
    def added(self) -> dict[str, float]:
        """The rest wavelengths of the lines that only the user's list has."""
        return {line.name: line.rest for line in self.listed if line.name not in ratios.NAMES}

    @cached_property
    def names(self) -> list[str]:
        return [*ratios.NAMES, *self.added]

    @cached_property
    def rests(self) -> np.ndarray:
        return np.array([*map(centroid_of, ratios.NAMES), *self.added.values()])

    @cached_property
    def forms(self) -> np.ndarray:
        return np.array([*map(form_of, ratios.NAMES), *[PLAIN] * len(self.added)])

    @cached_property
    def kinds(self) -> dict[str, float]:
        """Each kind's share of the emitters. A list with new lines describes one more kind."""
        return ratios.KINDS | ({"listed": PRIORS.listed_share} if self.added else {})

    @cached_property
    def ratios(self) -> np.ndarray:
        """The lines' relative fluxes, by kind."""
        usual = np.pad(ratios.RATIOS, ((0, 0), (0, len(self.added))), constant_values=PRIORS.added_ratio)
        if not self.added:
            return usual
        strengths = {line.name: line.strength for line in self.listed}
        own = np.array([strengths.get(name, 0) for name in self.names])
        return np.vstack([usual, own / own.max()])

    @cached_property
    def leaders(self) -> tuple[str, ...]:
        """The lines that can be an object's most significant one."""
        return tuple(dict.fromkeys([*ratios.LEADERS, *(line.name for line in self.listed)]))

    @cached_property
    def usual_leaders(self) -> tuple[str, ...]:
        """Those worth trying for a faint peak."""
        return tuple(dict.fromkeys([*ratios.USUAL_LEADERS, *(line.name for line in self.listed)]))

    @cached_property
    def is_telling(self) -> np.ndarray:
        """Whether each line is ever strong enough to confirm a redshift. The weak are too many."""
        return self.ratios.max(0) >= PRIORS.telling_ratio

    def among(self, names: Any) -> np.ndarray:
        """Whether each line is one of these."""
        wanted = {names} if isinstance(names, str) else set(names)
        return np.array([name in wanted for name in self.names])

    def rest(self, name: str) -> float:
        """In Å and in vacuum; a doublet's centroid."""
        return float(self.rests[self.names.index(name)])

    def form(self, name: str) -> Form:
        return tuple(self.forms[self.names.index(name)])

    def outshining(self, fluxes: np.ndarray, errors: np.ndarray) -> list[int]:
        """The weak members of fixed pairs that plainly exceed the strong ones, and so are other lines."""
        pairs = [(self.names.index(weak), self.names.index(strong)) for weak, strong in ratios.THIRDS]
        return [w for w, s in pairs if fluxes[w] - fluxes[s] > 3 * np.hypot(errors[w], errors[s])]

    def wants(self, name: str) -> bool:
        """Whether the user's list, if there is one, holds a line."""
        return not self.listed or any(line.name == name for line in self.listed)

    def allows(self, redshift: Any) -> Any:
        """Whether redshifts lie in the user's range."""
        return (self.redshifts[0] <= redshift) & (redshift <= self.redshifts[1])

    def odds(self, redshift: Any, leader: str | None = None) -> Any:
        """The factor that the user's range and list put on a redshift with this strongest line."""
        is_wanted = leader is None or self.wants(leader)
        return PRIORS.ruled_out ** (1 - (self.allows(redshift) & is_wanted))

    def abundance(self, leader: str, redshift: float) -> np.ndarray:
        """For each kind, the relative number of emitters whose leader has a given flux at this redshift."""
        shares, is_ultraviolet = self._shares
        densities = np.array([ratios.density(redshift, False), ratios.density(redshift, True)])
        return shares[self.names.index(leader)] * densities[is_ultraviolet] * self.odds(redshift, leader)

    @cached_property
    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """`abundance` by (leader, kind) apart from the redshift, and 1 for the ultraviolet kinds."""
        shares = self.ratios.T / self.ratios.max(1) * list(self.kinds.values())  # counts fall as 1 / flux
        return shares, np.array([kind in ratios.ULTRAVIOLET_KINDS for kind in self.kinds], int)

    def scatter_dex(self, leader: str) -> np.ndarray:
        """How much each line's ratio to this one varies within a kind."""
        scatter = ratios.scatter_dex(leader)
        return np.concatenate([scatter, [PRIORS.added_dex] * len(self.added)])


USUAL = Prior()

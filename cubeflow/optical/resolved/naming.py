"""The redshift of a resolved source, and the lines that its whole spectrum shows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import signal

from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.identify import NAMED, Identifier
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.resolved.spectrum import Derotated
from cubeflow.optical.tuning import RESOLVED


class Place(NamedTuple):
    """A line at the source's mean velocity."""

    name: str  # empty if it is not known
    plane: float


@dataclass(frozen=True)
class Namer:
    """Names planes by the redshift that the leading line has."""

    leader: Place
    redshift: float
    probability: float
    prior: Prior
    planes: np.ndarray  # of `prior.names`; NaN without a redshift, or outside the band
    tolerance: float  # in planes
    snr: np.ndarray  # by plane

    @classmethod
    def of(
        cls,
        noise: OpticalNoise,
        prior: Prior,
        spectrum: Derotated,
        plane: float,
        kms: float,
        names: tuple[tuple[str, float], ...],
    ) -> Self:
        """The whole spectrum decides, unless one of the knots' `names` is surer. Lines are `kms` wide."""
        sampling, snr = noise.sampling, float(spectrum.snr[round(plane)])
        found = Identifier(noise, prior).identify(spectrum.flux, spectrum.weights, plane, snr)
        if found and (
            found.is_known_by_shape or (np.nan_to_num(found.snr) * found.measurable > RESOLVED.line_snr).any()
        ):
            names = ((found.name, found.probability), *names)
        name, probability = max(names, key=lambda each: round(each[1], 1), default=("", 0))
        stretch = sampling.at(sampling.vacuum, plane) / prior.rest(name) if name else np.nan
        if not (probability >= NAMED and prior.allows(stretch - 1)):
            name, probability, stretch = "", np.nan, np.nan
        tolerance = max(0.5 * kms / abs(float(sampling.at(sampling.kms, plane))), 1.5)
        return cls(
            Place(name, plane),
            stretch - 1,
            probability,
            prior,
            sampling.plane(prior.rests * stretch),
            tolerance,
            spectrum.snr,
        )

    def place_at(self, plane: float) -> Place:
        """The usually strongest of the known lines that may lie there, or else a line without a name."""
        near = np.flatnonzero(abs(self.planes - plane) < self.tolerance)
        if not len(near):
            return Place("", float(plane))
        best = near[self.prior.ratios.max(0)[near].argmax()]
        is_leader = self.prior.names[best] == self.leader.name
        return self.leader if is_leader else Place(self.prior.names[best], float(self.planes[best]))

    def lines(self) -> list[Place]:
        """The leading line, and then the known ones that make a peak in the spectrum, the strongest first."""
        peaks, _ = signal.find_peaks(self.snr, RESOLVED.line_snr, prominence=RESOLVED.line_snr / 2)
        places = (self.place_at(plane) for plane in peaks[np.argsort(-self.snr[peaks], kind="stable")])
        wanted = (each for each in places if each.name and self.prior.wants(each.name))
        return list(
            dict.fromkeys(
                [
                    self.leader,
                    *(each for each in wanted if abs(each.plane - self.leader.plane) > self.tolerance),
                ]
            )
        )

"""The redshift of a resolved source, and the lines that its whole spectrum shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.identify import NAMED, Identifier, Identity
from cubeflow.optical.redshift.line_profiles import PLAIN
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
    peaks: np.ndarray  # the planes of the spectrum's lines, the strongest first

    @classmethod
    def of(
        cls,
        noise: OpticalNoise,
        prior: Prior,
        spectrum: Derotated,
        plane: float,
        kms: float,
        names: tuple[tuple[str, float], ...],
        redshifts: np.ndarray,
    ) -> "Namer":
        """The name that explains most of the spectrum's lines, which are `kms` wide.

        The spectrum itself proposes one, and the knots their `names`. The rows of (redshift, probability) of
        whatever else lies nearby count only if several lines bear them out.
        """
        sampling, snr = noise.sampling, float(spectrum.snr[round(plane)])
        observed, tolerance = (
            sampling.at(sampling.vacuum, plane),
            np.maximum(kms / 2 / abs(sampling.at(sampling.kms, plane)), 1.5),
        )
        peaks = prominent_peaks(spectrum.snr, RESOLVED.line_snr, RESOLVED.line_snr / 2)
        peaks = peaks[np.argsort(-spectrum.snr[peaks], kind="stable")]

        def at(redshift: float, name: str = "", probability: float = np.nan) -> Namer:
            planes = sampling.plane(prior.rests * (1 + redshift))
            return cls(Place(name, plane), redshift, probability, prior, planes, float(tolerance), peaks)

        found = Identifier(noise, prior).identify(spectrum.flux, spectrum.weights, plane, snr)
        if found and _is_confirmed(found, prior):
            names = ((found.name, found.probability), *names)
        nearby = [(at(redshift).place_at(plane).name, sure) for redshift, sure in redshifts]
        tried = [
            (at(observed / prior.rest(name) - 1, name, sure), least)
            for group, least in ((names, 1), (nearby, max(RESOLVED.fewest_lines, len(peaks) / 2)))
            for name, sure in group
            if name and sure >= NAMED
        ]
        allowed = [
            each for each, least in tried if prior.allows(each.redshift) and len(each.lines()) >= least
        ]
        return max(
            allowed, key=lambda each: (len(each.lines()), round(each.probability, 1)), default=at(np.nan)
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
        places = (self.place_at(plane) for plane in self.peaks)
        wanted = (each for each in places if each.name and self.prior.wants(each.name))
        return list(
            dict.fromkeys(
                [
                    self.leader,
                    *(each for each in wanted if abs(each.plane - self.leader.plane) > self.tolerance),
                ]
            )
        )


def _is_confirmed(found: Identity, prior: Prior) -> bool:
    """By a second line, or by a doublet's shape. Rotation and blends give a resolved line any other shape."""
    is_doublet = found.fit.form == prior.form(found.name) != PLAIN
    has_second = (np.nan_to_num(found.snr) * found.measurable > RESOLVED.line_snr).any()
    return bool(has_second or (found.is_known_by_shape and (is_doublet or found.is_only_choice)))


def prominent_peaks(values: np.ndarray, height: float, drop: float) -> np.ndarray:
    """The maxima of this `height` or more, from which the values `drop` on both sides before they go higher.

    SciPy's `find_peaks` does this too, but its module takes longer to import than a field's sources to name.
    """

    def drops(side: np.ndarray) -> bool:
        return side[0] - side[np.logical_and.accumulate(side <= side[0])].min() >= drop

    middle = values[1:-1]
    maxima = 1 + np.flatnonzero((middle >= height) & (middle > values[:-2]) & (middle >= values[2:]))
    return maxima[[drops(values[at:]) and drops(values[at::-1]) for at in maxima]]

"""A white-light object whose spectrum has been fitted, and what that says of the peaks on it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from astropy.table import Table, vstack
from scipy import special

from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES
from cubeflow.optical.redshift.classify import SAME_KMS, Classified, Solution, classify, classify_near
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR, MEASURABLE, SURE_SNR
from cubeflow.optical.redshift.identify import NAMED, Identifier
from cubeflow.optical.redshift.own_lines import OwnLines, own_lines, summit, unexplained
from cubeflow.optical.redshift.rest_spectra import LYALPHA
from cubeflow.optical.redshift.tuning import HOSTS


@dataclass(frozen=True)
class Host:
    """The arrays go by plane, in units of the median `noise.sigma`."""

    solutions: list[Solution]
    own: OwnLines
    flux: np.ndarray
    weights: np.ndarray
    unexplained: np.ndarray  # the S/N of a further line
    is_odd: bool = False  # its lines suggest a redshift at which no galaxy could have them

    @classmethod
    def fit(
        cls, identifier: Identifier, flux: np.ndarray, weights: np.ndarray, used: np.ndarray, star_odds: float
    ) -> Self:
        """Only the planes that are `used` take part in the fit."""
        noise, prior, fitted = identifier.noise, identifier.prior, weights * used
        found = classify(noise.sampling, flux, fitted, noise.correlated_planes, star_odds, prior)
        own = own_lines(noise, prior, flux, fitted, found)
        if odds := _shape_odds(identifier, flux, fitted, own, found.solutions[0]):
            found = found.reweighed(odds)
            own = own_lines(noise, prior, flux, fitted, found)
        if own.is_implausible:
            found = found.capped(0.25)
            own = own_lines(noise, prior, flux, fitted, found)
        return cls._of(noise, flux, weights, found, own)

    @classmethod
    def at(
        cls,
        identifier: Identifier,
        flux: np.ndarray,
        weights: np.ndarray,
        redshift: float,
        kind: str = "",
        used: Any = True,
    ) -> Self:
        """At a redshift that is known, or with none for NaN."""
        noise, prior, fitted = identifier.noise, identifier.prior, weights * used
        if np.isnan(redshift):
            found = Classified([Solution(np.nan, np.nan, 0, "")], np.ones(len(flux)), np.nan)
        else:
            found = classify_near(
                noise.sampling, flux, fitted, noise.correlated_planes, redshift, kind, prior
            )
        return cls._of(noise, flux, weights, found, own_lines(noise, prior, flux, fitted, found))

    @classmethod
    def _of(
        cls, noise: OpticalNoise, flux: np.ndarray, weights: np.ndarray, found: Classified, own: OwnLines
    ) -> Self:
        left, best = unexplained(noise, flux, weights, own), found.solutions[0]
        if best.probability >= NAMED:  # a gap in the Lyα forest looks just like a line
            left[noise.sampling.vacuum < LYALPHA * (1 + best.redshift)] = 0
        # A large field holds thousands of these at once.
        level, starlight, lines, *arrays = np.array(
            [own.level, own.starlight, own.lines, flux, weights, left], "float32"
        )
        return cls(found.solutions, own._replace(level=level, starlight=starlight, lines=lines), *arrays)

    def with_first(self, other: Self, probability: float) -> Self:
        """The `other` fit, whose redshift has this probability, with these solutions for the rest."""
        first = other.solutions[0]._replace(probability=probability)
        rest = [s for s in self.solutions if not abs(s.redshift - first.redshift) < 5 * s.error]
        room = 1 - sum(s.probability for s in self.solutions if s not in rest)
        rest = [s._replace(probability=s.probability * (1 - probability) / room) for s in rest]
        return replace(other, solutions=[first, *rest])

    @property
    def is_named(self) -> bool:
        """Whether its redshift holds."""
        return self.solutions[0].probability >= NAMED

    @property
    def is_explained(self) -> bool:
        """Whether it has a redshift, or at least a line, from its own spectrum."""
        return self.is_named or self.own.identity is not None

    @property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The flux less the continuum, its weights, and that continuum's shape: level if it is faint."""
        level, starlight, noise = self.own.level, self.own.starlight, self.weights.max() ** -0.5
        flux, shape = self.flux - level * starlight, np.maximum(level, noise) * starlight
        return flux.astype(float), self.weights.astype(float), shape.astype(float)


def _shape_odds(
    identifier: Identifier, flux: np.ndarray, weights: np.ndarray, own: OwnLines, best: Solution
) -> float:
    """The log odds that the shape of a galaxy's leading line adds, such as a doublet's, which templates blur.

    The line finder's own odds count for half, since they rest on the other lines too.
    """
    ours = own.identity
    if (
        ours is None
        or not ours.name
        or best.kind != "galaxy"
        or best.probability > 0.9999
        or own.snr < SURE_SNR
    ):
        return 0
    if (line := identifier.identify(flux - own.level * own.starlight, weights, ours.fit.z, own.snr)) is None:
        return 0
    odds = special.logit(np.clip(line.probability, 1e-3, 1 - 1e-3))
    return float(odds if line.name == ours.name else min(-odds, 0)) / 2


def _lone_line(host: Host, found: np.ndarray, noise: OpticalNoise) -> dict[str, float] | None:
    """A line that a host's spectrum shows, though the blind search `found` none in those planes.

    One spectrum holds far fewer places than the cube, so noise makes no such peak in it.
    """
    z, snr = summit(host.unexplained), float(host.unexplained.max())
    if (
        snr < EVEN_ODDS_SNR
        or (abs(found - z) * abs(noise.sampling.at(noise.sampling.kms, z)) < SAME_KMS["galaxy"]).any()
    ):
        return None
    return {"z": z, "snr": snr, "reliability": special.expit((snr**2 - (EVEN_ODDS_SNR - 0.5) ** 2) / 2)}


def with_hosts(peaks: Table, sources: Table, hosts: dict[int, Host], noise: OpticalNoise) -> Table:
    """Judge the peaks on each host by its spectrum, and add one that `is_own` for its leading line.

    `most_odds` limits the log odds of a peak that the host's light may explain. A peak that `is_part` is a
    line of the host unless it shows another redshift. `row` is its row in `peaks`, or -1 if it was added.
    """
    peaks = peaks["x", "y", "z", "snr", "size", "reliability", "host", "host_odds"]
    added = {"most_odds": np.inf, "is_part": False, "is_own": False, "row": -1}
    for name, value in added.items():
        peaks[name] = np.full(len(peaks), value)
    peaks["row"] = np.arange(len(peaks))
    planes, leaders = np.asarray(peaks["z"]).round().astype(int).clip(0, noise.shape[0] - 1), []
    for row, host in hosts.items():
        on, source, own = np.flatnonzero(peaks["host"] == row), sources[row], host.own
        z, snr = planes[on], np.asarray(peaks["snr"][on])
        # No feature of the host's light is higher than that light.
        bright = (own.level.clip(0) + own.lines)[z] * np.sqrt(TYPICAL_PLANES * host.weights[z])
        left = np.maximum(host.unexplained[z] + HOSTS.leeway, snr - bright)
        peaks["most_odds"][on] = np.where(left < snr, (left.clip(0) ** 2 - EVEN_ODDS_SNR**2) / 2, np.inf)
        # The list holds a galaxy's strong lines, so a further one that outshines it is another object's.
        is_weak = (host.unexplained[z] < bright) | (host.is_named and host.solutions[0].kind != "galaxy")
        is_weak |= snr < HOSTS.unlisted * own.snr
        distance = noise.distance(peaks["y"][on] - source["y"], peaks["x"][on] - source["x"])
        peaks["is_part"][on] = is_weak & (distance < HOSTS.central * source["size"])
        if not host.is_explained and (lone := _lone_line(host, z, noise)) is not None:
            place = {"x": source["x"], "y": source["y"], "host": row, "host_odds": 0}
            leaders.append(added | place | lone | {"size": max(source["size"], noise.moffat(lone["z"])[0])})
        if own.identity is not None:
            ours, plane = peaks[on[own.lines[z] > 0.5 * host.weights.max() ** -0.5]], own.identity.fit.z
            leader = added | {"x": source["x"], "y": source["y"], "z": plane, "host": row, "host_odds": 0}
            leader["size"] = max(source["size"], float(noise.moffat(plane)[0]), *ours["size"][:1])
            leader["snr"] = max([own.snr, *ours["snr"]])
            leaders.append(leader | {"reliability": special.ndtr(own.snr - MEASURABLE - 0.5), "is_own": True})
    peaks = vstack([peaks, Table(leaders)]) if leaders else peaks
    # A host's leading line comes before any peak that is part of that host, however strong.
    rank, parts = np.array(peaks["snr"]), peaks[peaks["is_part"]]
    for at in np.flatnonzero(peaks["is_own"]):
        rank[at] = np.max(parts["snr"][parts["host"] == peaks["host"][at]], initial=rank[at])
    return peaks[np.lexsort((~peaks["is_own"], -rank))]

"""Group the peaks of an optical search into objects, strongest first."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import spatial, special

from cubeflow.kernels.redshift import MEASURABLE
from cubeflow.model.lines import form_of
from cubeflow.model.optical import OpticalNoise
from cubeflow.model.ratios import NAMES
from cubeflow.ops.optical.identify import Fit, Identifier, Identity

NAMED = 0.75  # the probability from which a redshift holds
_SHAPE_ODDS = 10  # that a lone line needs against a plain profile, and a probability of 0.9
_FOUND, _OBVIOUS = 0.5, 7  # a line is guided if it has neither this reliability alone, nor this S/N
_CLAIM_KMS = 130  # a peak this near to where a line is expected is that line
_WIDEST_LYALPHA = 800  # km/s; the continuum under a wider line skews it too
_RICH_SNR = 40  # so bright an object shows lines that no list holds
_SAME_KMS = {"Lyalpha": 900, "": 350}  # a nearer peak in the same place is a part of the line


@dataclass
class Line:
    """A line of an emitter, before it is measured."""

    name: str
    fit: Fit
    snr: float
    odds: float  # in logs
    guided: bool = False


@dataclass
class Emitter:
    """An object with lines, of which the first leads."""

    peak: int
    x: float
    y: float
    size: float
    lines: list[Line]
    redshift_probability: float = np.nan
    unlisted: list[Line] = field(default_factory=list)  # too faint to list, but not to blend


class Grouper:
    """Peaks in falling S/N, with their spectra."""

    def __init__(self, peaks: Table, spectra: xr.Dataset, noise: OpticalNoise) -> None:
        self.x, self.y, self.z, self.snr, self.size, real, self.ties = (
            np.asarray(peaks[name], float) for name in ("x", "y", "z", "snr", "size", "reliability", "tie")
        )
        self.odds, self.free = np.clip(special.logit(real), -40, 40), np.ones(len(peaks), bool)
        self.flux, self.error, self.unit = spectra.flux.values, spectra.error.values, np.median(noise.sigma)
        self.identifier, self.lifts = Identifier(noise), "line_density" in peaks.meta
        self.kms, self.lsf, self.seeing = (
            abs(noise.sampling.kms),
            noise.sampling.lsf_kms,
            noise.moffat(self.z)[0],
        )
        self.tree = spatial.KDTree(np.column_stack([self.x, self.y]))
        self.hosts, self.taken = np.asarray(peaks["host"]), set[int]()
        self.owners: dict[int, Emitter] = {}  # of the peaks that will have no redshift of their own
        self.leaks: list[list[tuple[Fit, float]]] = [[] for _ in self.x]

    def group(self) -> list[Emitter]:
        """Every peak leads an emitter, unless a stronger one claims it."""
        emitters = [self._lead(at) for at in range(len(self.x)) if self.free[at]]
        return [emitter for emitter in emitters if emitter is not None]

    def spectrum(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """A peak's flux and inverse variance. Light from stronger neighbours counts as noise."""
        flux, weights = self.flux[at] / self.unit, (self.unit / self.error[at].astype(float)) ** 2
        for fit, snr in self.leaks[at]:
            reach = 1.5 * self._planes(fit)
            snr = min(snr, 0.3 * self.snr[at]) if abs(fit.z - self.z[at]) < 2 * reach else snr  # it stood out
            weights[max(round(fit.z - reach), 0) : round(fit.z + reach) + 1] /= 1 + snr**2
        return np.nan_to_num(flux).astype(float), np.nan_to_num(weights)

    def _planes(self, fit: Fit) -> float:
        at = min(max(round(fit.z), 0), len(self.kms) - 1)
        return float(
            (np.hypot(fit.width, self.lsf[at]) + (1 if fit.form[2] else 0.5) * fit.form[0]) / self.kms[at]
        )

    def _lead(self, at: int) -> Emitter | None:
        self.free[at] = False
        if (identity := self.identifier.identify(*self.spectrum(at), self.z[at], self.snr[at])) is None:
            return None
        host, tie = self.hosts[at], self.ties[at] * (self.hosts[at] not in self.taken)
        odds = self.odds[at] + (identity.evidence + tie if self.lifts else 0)
        # A bright line that fills the largest template is resolved further out than that reaches.
        resolved = np.clip(2 * self.size[at] / self.seeing[at] - 3, 0, 1)
        extent = self.size[at] * (0.8 + 0.6 * resolved * np.log(max(self.snr[at] / 10, 1)))
        near = np.array(
            self.tree.query_ball_point(
                (self.x[at], self.y[at]), 3 * extent + 3 * self.size[at], return_sorted=True
            )
        )
        distance = np.hypot(self.x[near] - self.x[at], self.y[near] - self.y[at])
        leader = Line("", identity.best_fit, self.snr[at], odds)
        emitter = Emitter(at, self.x[at], self.y[at], self.size[at], [leader])
        if identity.probability >= NAMED and odds > -4:
            self._name(emitter, identity, near, distance, extent)
        if not leader.name and (owner := self.owners.get(at)) is not None and odds > 0:
            owner.lines.append(leader)
            return None
        if odds > 0:
            self._exclude(emitter, near, distance, max(extent, emitter.size))
            if leader.name and self.snr[at] > _RICH_SNR:
                faint = (distance < 0.4 * extent) & (self.snr[near] < 0.15 * self.snr[at])
                self.owners |= {peak: emitter for peak in near[faint] if peak not in self.owners}
            self.taken.add(host if tie > 0.1 else -1)
        return emitter

    def _name(
        self, emitter: Emitter, identity: Identity, near: np.ndarray, distance: np.ndarray, extent: float
    ) -> None:
        """Give an emitter the lines of its redshift, if another line or its shape confirms that."""
        leader, reach = emitter.lines[0], self._planes(identity.fit)
        # Where a neighbour shows the same line, each takes the peaks that are nearer to it.
        rivals = near[
            self.free[near]
            & (abs(self.z[near] - identity.fit.z) < 2 * reach)
            & (self.odds[near] > 0)
            & (distance > 0.6 * emitter.size)
        ]
        others = np.hypot(self.x[near, None] - self.x[rivals], self.y[near, None] - self.y[rivals])
        mine = near[self.free[near] & (distance <= np.minimum(extent, others.min(1, initial=np.inf)))]
        trust, claimed = special.expit(leader.odds) * identity.probability, []
        sought = np.flatnonzero(np.isfinite(identity.snr))
        apart = abs(identity.planes[sought, None] - self.z[mine])
        for row, index in enumerate(sought):
            fit, snr = (
                Fit(
                    identity.planes[index],
                    identity.widths[index],
                    form_of(NAMES[index]),
                    identity.fluxes[index],
                ),
                identity.snr[index],
            )
            within = max(0.7 * self._planes(fit), _CLAIM_KMS / self.kms[round(fit.z)])
            # A peak that is much stronger where it lies than on this emitter is a neighbour's.
            peaks = mine[(apart.argmin(0) == row) & (apart[row] < within) & (self.snr[mine] < 2.5 * snr + 3)]
            alone = self.odds[peaks].max(initial=-np.inf)
            odds = max(special.logit(min(trust * identity.there[index], 1 - 1e-9)), alone)
            guided = alone < special.logit(_FOUND) and snr < _OBVIOUS
            line = Line(NAMES[index], fit, snr if guided else self.snr[peaks].max(initial=snr), odds, guided)
            if snr >= MEASURABLE or not guided:
                emitter.lines.append(line)
                claimed += list(peaks)
            elif snr > 1.5:
                emitter.unlisted.append(line)
        separation, _, skew = identity.fit.form
        resolved = identity.fit.width < (_WIDEST_LYALPHA if skew else 1.3 * separation)
        by_shape = identity.shape_odds > _SHAPE_ODDS and identity.probability > 0.9 and resolved
        if not by_shape and not any(line.odds > 0 for line in emitter.lines[1:]):
            del emitter.lines[1:], emitter.unlisted[:]
            return
        leader.name, leader.fit, emitter.redshift_probability = (
            identity.name,
            identity.fit,
            identity.probability,
        )
        self.free[claimed] = False

    def _exclude(self, emitter: Emitter, near: np.ndarray, distance: np.ndarray, extent: float) -> None:
        """Drop the peaks that are parts of an emitter's lines, and warn the others of its light."""
        overlap = (1 + 1.3 * distance**2 / (self.size[near] ** 2 + extent**2)) ** -2.2
        for line in emitter.lines:
            same = (
                _SAME_KMS["Lyalpha" if line.name == "Lyalpha" or line.fit.form[2] else ""]
                / self.kms[min(max(round(line.fit.z), 0), len(self.kms) - 1)]
            )
            # A neighbour that shows the leading line too is an object of its own.
            reach = 0.5 * (emitter.size if line is emitter.lines[0] else extent)
            part = (abs(self.z[near] - line.fit.z) < max(same, self._planes(line.fit))) & (distance < reach)
            self.free[near[part]] = False
            for peak, share in zip(near, overlap, strict=True):
                if self.free[peak] and share * line.snr > 0.5:
                    self.leaks[peak].append((line.fit, share * line.snr))

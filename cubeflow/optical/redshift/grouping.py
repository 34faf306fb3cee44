"""Group the peaks of an optical search into objects, strongest first."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import spatial, special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.psf.moffat import shared_light
from cubeflow.optical.redshift.emitters import INSEPARABLE, Emitter, Line
from cubeflow.optical.redshift.evidence import MEASURABLE, SURE_SNR
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import NAMED, Identifier, Identity
from cubeflow.optical.redshift.line_profiles import PLAIN, Fit
from cubeflow.optical.redshift.tuning import GROUPING, HOSTS


class _Around(NamedTuple):
    """The peaks near an emitter."""

    peaks: np.ndarray
    distance: np.ndarray
    share: np.ndarray  # of its lines' S/N, in their spectra
    within: np.ndarray  # whether they lie on it


class Grouper:
    """Peaks in falling S/N, with their spectra. The columns are those of `with_hosts`."""

    def __init__(
        self, peaks: Table, spectra: xr.Dataset, identifier: Identifier, fitted: dict[int, Host]
    ) -> None:
        noise, self.prior = identifier.noise, identifier.prior
        self.x, self.y, self.z, self.snr, self.size, real, self.host_odds = (
            np.asarray(peaks[name], float)
            for name in ("x", "y", "z", "snr", "size", "reliability", "host_odds")
        )
        self.odds, self.free = np.clip(special.logit(real), -40, 40), np.ones(len(peaks), bool)
        self.flux, self.error, self.unit = spectra.flux.values, spectra.error.values, noise.unit
        self.identifier, self.updates_odds = identifier, "line_density" in peaks.meta
        self.kms, self.lsf = abs(noise.sampling.kms), noise.sampling.lsf_kms
        self.tree = spatial.KDTree(np.column_stack([self.x, self.y]) * noise.stretch[::-1])
        self.distance = noise.distance
        self.hosts, self.is_own, self.is_part, self.most_odds = (
            np.asarray(peaks[name]) for name in ("host", "is_own", "is_part", "most_odds")
        )
        self.fitted, self.on_hosts = fitted, dict[int, Emitter]()
        self.taken = {row for row in fitted if fitted[row].is_named}  # they lift no further peak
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

    def _kms(self, fit: Fit) -> float:
        return float(self.kms[min(max(round(fit.z), 0), len(self.kms) - 1)])

    def _planes(self, fit: Fit) -> float:
        """A line's whole width."""
        lsf, (separation, _, skew) = self.lsf[min(max(round(fit.z), 0), len(self.lsf) - 1)], fit.form
        return float(np.hypot(fit.width, lsf) + (1 if skew else 0.5) * separation) / self._kms(fit)

    def _lead(self, at: int) -> Emitter | None:
        self.free[at], host = False, self.hosts[at]
        if self.is_own[at]:
            return self._lead_host(at)
        if (identity := self.identifier.identify(*self.spectrum(at), self.z[at], self.snr[at])) is None:
            return None
        host_odds = self.host_odds[at] * (host not in self.taken)
        odds = self.odds[at] + (identity.evidence + host_odds if self.updates_odds else 0)
        leader = Line("", identity.best_fit, self.snr[at], odds := min(odds, self.most_odds[at]))
        emitter = Emitter(at, self.x[at], self.y[at], self.size[at], [leader])
        if odds < GROUPING.least_odds:
            return emitter
        around = self._around(at)
        # In a spectrum that is spoken for, only further peaks can show a second redshift.
        is_second = self.is_part[at] and self.fitted[host].is_explained
        if identity.probability >= NAMED and not (self.is_part[at] and self.fitted[host].is_odd):
            self._name(emitter, identity, around, is_second)
        if odds > 0 and self.is_part[at] and not (is_second and leader.name):
            if self.on_hosts.setdefault(host, emitter) is not emitter:
                self.owners[at] = self.on_hosts[host]
            elif is_second:
                emitter.host = host
        if odds > 0 and not leader.name and at in self.owners:
            self.owners[at].lines.append(leader)
            self._exclude(emitter, around)
            return None
        if odds > 0:
            self._exclude(emitter, around)
            self.taken.add(host if host_odds > 0.1 else -1)
        return emitter

    def _lead_host(self, at: int) -> Emitter:
        """A host's lines are known from its spectrum, and the peaks that they made are claimed."""
        host, identity = self.hosts[at], self.fitted[self.hosts[at]].own.identity
        assert identity is not None
        same = (self.hosts == host) & ~self.is_own & (abs(self.z - self.z[at]) < self._planes(identity.fit))
        alone = self.odds[same].max(initial=-np.inf)
        self.free[np.flatnonzero(same)[:1]] = False
        guided = alone < 0 and self.snr[at] < SURE_SNR
        leader = Line("", identity.fit, self.fitted[host].own.snr, max(self.odds[at], alone), guided)
        emitter = self.on_hosts[host] = Emitter(
            at, self.x[at], self.y[at], self.size[at], [leader], host=host
        )
        around = self._around(at)
        if identity.name:
            self._name(emitter, identity, around)
        self._exclude(emitter, around)
        return emitter

    def _around(self, at: int) -> _Around:
        peaks = np.array(
            self.tree.query_ball_point(self.tree.data[at], 5 * self.size[at], return_sorted=True)
        )
        distance = self.distance(self.y[peaks] - self.y[at], self.x[peaks] - self.x[at])
        share = shared_light(distance, self.size[peaks], self.size[at])
        return _Around(peaks, distance, share, distance <= GROUPING.extent * self.size[at])

    def _name(self, emitter: Emitter, identity: Identity, around: _Around, by_peaks: bool = False) -> None:
        """Give an emitter the lines of its redshift, if another line or its shape confirms that."""
        leader, mine = emitter.lines[0], around.peaks[around.within & self.free[around.peaks]]
        if emitter.host >= 0:  # the leading line's own peaks are still free
            nearest = np.nanmin(abs(identity.planes[:, None] - self.z[mine]), 0, initial=np.inf)
            mine = mine[~self.is_own[mine] & (nearest < abs(self.z[mine] - identity.fit.z))]
        trust, claimed = special.expit(leader.odds) * identity.probability, []
        central = self.distance(self.y[mine] - emitter.y, self.x[mine] - emitter.x) < 0.5 * emitter.size
        foreign = self.prior.outshining(identity.fluxes, identity.fluxes / identity.snr)
        sought = np.setdiff1d(np.flatnonzero(np.isfinite(identity.snr)), foreign)
        apart = abs(identity.planes[sought, None] - self.z[mine])
        for row, index in enumerate(sought):
            name, snr = self.prior.names[index], identity.snr[index]
            fit = Fit(
                identity.planes[index], identity.widths[index], self.prior.form(name), identity.fluxes[index]
            )
            within = max(0.7 * self._planes(fit), GROUPING.claim_kms / self._kms(fit))
            # A peak that is much stronger where it lies than on this emitter is a neighbour's.
            own = central | (self.snr[mine] < 2.5 * snr + 3)
            peaks = mine[(apart.argmin(0) == row) & (apart[row] < within) & own]
            alone = self.odds[peaks].max(initial=-np.inf)
            odds = max(special.logit(min(trust * identity.measurable[index], 1 - 1e-9)), alone)
            guided = alone < 0 and snr < SURE_SNR
            # The peak of a blend lies at neither of its lines.
            is_single = (
                self.prior.form(name) == PLAIN and (abs(identity.planes - fit.z) < within / 0.7).sum() == 1
            )
            if alone > 0 and is_single and abs(self.z[peaks[0]] - fit.z) > 0.3 * within:
                fit = fit._replace(z=self.z[peaks[0]])
            line = Line(name, fit, snr if guided else self.snr[peaks].max(initial=snr), odds, guided)
            if snr >= MEASURABLE or not guided:
                emitter.lines.append(line)
                claimed += list(peaks)
            elif snr > 1.5:
                emitter.unlisted.append(line)
        # On a host's brighter continuum, rotation or absorption is what skews a line.
        by_shape = identity.is_known_by_shape and not (identity.fit.form[2] and self.is_part[emitter.peak])
        telling = np.array(self.prior.names)[self.prior.is_telling]
        others = [line for line in emitter.lines[1:] if line.odds > 0 and line.name in telling]
        if by_peaks:
            by_shape, others = (
                False,
                [line for line in others if line.name in self.prior.leaders and line.snr > SURE_SNR],
            )
        if emitter.host < 0 and not by_shape and not others:
            del emitter.lines[1:], emitter.unlisted[:]
            return
        leader.name, leader.fit = identity.name, identity.fit
        emitter.redshift_probability, self.free[claimed] = identity.probability, False
        for name, fit in identity.merged.items():
            if np.isnan(identity.snr[self.prior.names.index(name)]) and 0 <= fit.z <= len(self.kms) - 1:
                self._add_merged(emitter, name, fit, trust)

    def _add_merged(self, emitter: Emitter, name: str, fit: Fit, trust: float) -> None:
        """A line within the leader's width has the S/N of the part that the leader's profile cannot mimic."""
        leader = emitter.lines[0]
        apart, widths = (fit.z - leader.fit.z) * self._kms(fit) * FWHM, fit.width**2 + leader.fit.width**2
        alike = 2 * fit.width * leader.fit.width / widths * np.exp(-(apart**2) / widths)
        snr = leader.snr * fit.flux / leader.fit.flux * np.sqrt((1 - alike) * leader.fit.width / fit.width)
        odds = special.logit(min(trust * special.ndtr(snr - MEASURABLE), 1 - 1e-9))
        is_listed = snr >= MEASURABLE and alike < 0.9 * INSEPARABLE
        (emitter.lines if is_listed else emitter.unlisted).append(Line(name, fit, snr, odds, snr < SURE_SNR))

    def _exclude(self, emitter: Emitter, around: _Around) -> None:
        """Drop the peaks that are parts of an emitter's lines. In the others' spectra, its light is noise."""
        leader, (peaks, distance, shares, within) = emitter.lines[0], around
        core = (distance < 0.5 * emitter.size) & ~self.is_own[peaks]
        within = within & ~self.is_own[peaks]
        for line in (line for line in emitter.lines if line.odds > 0):
            is_lyman = line.name == "Lyalpha" or line.fit.form[2]
            same = (GROUPING.lyman_kms if is_lyman else GROUPING.same_kms) / self._kms(line.fit)
            inside = (core & (self.snr[peaks] < 2.5 * line.snr)) | (
                within & (self.snr[peaks] < shares * line.snr) & (line is not leader)
            )
            self.free[
                peaks[inside & (abs(self.z[peaks] - line.fit.z) < max(same, self._planes(line.fit)))]
            ] = False
            for peak, share in zip(peaks, shares, strict=True):
                if self.free[peak] and share * line.snr > 0.5:
                    self.leaks[peak].append((line.fit, share * line.snr))
        if leader.name:  # an object has fainter lines than any list holds
            faint = peaks[
                (distance < HOSTS.central * emitter.size) & (self.snr[peaks] < HOSTS.unlisted * leader.snr)
            ]
            self.owners |= {peak: emitter for peak in faint if peak not in self.owners}

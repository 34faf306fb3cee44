"""The spectra of a field's objects, with their continua, extracted together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr
from scipy import ndimage, spatial

from cubeflow.core.flux import LINE_FLUX, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.optical.cleaning.star_subtraction import COMPACT
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.deblend import Overlaps
from cubeflow.optical.measure.diffuse import with_backgrounds
from cubeflow.optical.measure.sites import Sites, half_light_radius
from cubeflow.optical.measure.spectra import Extraction, spectra_of
from cubeflow.optical.measure.spectrum_fit import weighted
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.templates import SMOOTH_KMS, smooth
from cubeflow.optical.redshift.tuning import HOSTS, PRIORS


def without_roughness(scatter: Scatter) -> Scatter:
    """For spectra that templates will fit. These explain the absorption lines, which are then no noise."""
    return replace(scatter, roughness=0 * scatter.roughness)


def crowd_extraction(noise: OpticalNoise, scatter: Scatter, positions: Any) -> Extraction:
    """What a `Crowd` needs of the cube."""
    return Extraction.of(noise, without_roughness(scatter), positions, continuum=True, deblend=True)


@dataclass(frozen=True)
class Crowd:
    """Objects by their rows. Spectra are given as `weighted` gives them."""

    noise: OpticalNoise
    sites: Sites
    blends: Overlaps
    spectra: np.ndarray  # (flux or error, object, z), in the cube's unit
    jansky: np.ndarray  # by plane, the flux density of a spectrum of 1; NaN if it cannot be known

    @classmethod
    def of(
        cls, cube: xr.DataArray, noise: OpticalNoise, scatter: Scatter, positions: Any, diffuse: bool = False
    ) -> Self:
        """With `diffuse`, an object that lies on wider light is fitted together with that."""
        wanted = crowd_extraction(noise, scatter, positions)
        sites, blends = (
            with_backgrounds(noise, wanted.sites, wanted.blends) if diffuse else (wanted.sites, wanted.blends)
        )
        (spectra,) = spectra_of(
            cube, noise, wanted._replace(sites=sites, blends=blends, only=len(wanted.sites))
        )
        return cls.extracted(cube, noise, wanted, spectra)

    @classmethod
    def extracted(
        cls, cube: xr.DataArray, noise: OpticalNoise, wanted: Extraction, spectra: xr.Dataset
    ) -> Self:
        """From a `crowd_extraction` and its spectra."""
        sites, blends, wavelength = wanted.sites, wanted.blends, noise.sampling.wavelength
        scale = line_flux_scale(Geometry.of(cube), wavelength) * noise.unit
        jansky = (LINE_FLUX / u.AA).to(u.Jy, scale, u.spectral_density(wavelength * u.AA))
        return cls(noise, sites, blends, np.array([spectra.flux, spectra.error]), jansky)

    def spectrum(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        return weighted(self.noise, *self.spectra[:, at])

    def snr(self, at: int) -> float:
        """Of the mean of a spectrum."""
        flux, weights = self.spectrum(at)
        return float(flux @ weights / np.sqrt(weights.sum() * self.noise.correlated_planes))

    def has_continuum(self, at: int) -> bool:
        """Whether that is bright enough to say something of the redshift."""
        return self.snr(at) >= HOSTS.least_snr

    def _features(self, flux: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return flux - smooth(flux, weights, SMOOTH_KMS / self.noise.sampling.usual_kms)

    def purged(self, at: int) -> np.ndarray:
        """The flux without anything that follows a brighter neighbour's features, to find a redshift in.

        No profile is exact, so as much of those features may be left as were taken.
        """
        flux, weights = self.spectrum(at)
        for other, share in self.blends.shares[at].items():
            if (light := self.spectrum(other)[0]) @ weights > 2 * flux @ weights:
                light = self._features(light, weights)
                left = self._features(flux, weights) @ (weights * light) / (light**2 @ weights + 1e-300)
                flux -= np.clip(left, -share, share) * light
        return flux

    def wary_weights(self, at: int) -> np.ndarray:
        """Weights that count a part of what was taken out for the neighbours' lines as noise."""
        weights, variance = self.spectrum(at)[1], 0.0
        for other, share in self.blends.shares[at].items():
            if (spectrum := self.spectrum(other))[1].any():
                snr = ndimage.gaussian_filter1d(self._features(*spectrum) * np.sqrt(spectrum[1]), 1)
                # A line errs as a whole, so its several planes count as one.
                power = ndimage.gaussian_filter1d(np.maximum(snr**2 - 2**2, 0), 1) * 4 / (spectrum[1] + 1e-30)
                variance += (EXTRACTION.leak * share) ** 2 * power * (spectrum[1] > 0)
        return weights / (1 + weights * variance)

    def star_odds(self, at: int) -> float:
        """What an object's size says for a star."""
        seeing = self.noise.moffat(self.noise.shape[0] // 2)[0]
        return PRIORS.resolved_star if self.sites.size[at] > COMPACT * seeing else 1

    def magnitude(self, at: int) -> tuple[float, float]:
        """AB, with its error, through a filter that counts every photon but those of the noisiest planes."""
        flux, weights = self.spectrum(at)
        good = weights > 0
        shares = abs(self.noise.sampling.kms) * np.minimum(4 * weights / np.median(weights[good]), 1)
        taps = self.jansky * shares / shares.sum()
        mean, error = (
            taps @ flux,
            np.sqrt(self.noise.correlated_planes * np.sum(taps[good] ** 2 / weights[good])),
        )
        return (
            (8.9 - 2.5 * np.log10(mean), 2.5 / np.log(10) * error / mean)
            if mean > error
            else (np.nan, np.nan)
        )


def fitted_sizes(noise: OpticalNoise, positions: Any, rows: Any = slice(None)) -> np.ndarray:
    """The FWHM of the round galaxy that fits each source's own pixels best, on a level background."""
    sites, white, error = Sites.of(noise, positions), noise.white, noise.white_error
    fwhm, beta = map(float, noise.moffat(noise.shape[0] // 2))
    tree, sizes = spatial.KDTree(sites.centre), []
    for at, stamp in zip(np.arange(len(sites))[rows], sites.stamp[rows], strict=True):
        cut, trials = tuple(map(slice, *stamp)), np.linspace(fwhm, 1.6 * sites.size[at], 25)
        own = (tree.query(np.moveaxis(np.mgrid[cut], 0, -1))[1] == at) & np.isfinite(white[cut] + error[cut])
        data = white[cut][own] / (np.median(error[cut][own]) if own.any() else 1)
        tried = replace(sites.take(np.full(len(trials), at)), radius=half_light_radius(trials, fwhm))
        images = np.array(
            [tried.image(k, noise.sampling, fwhm, beta, stamp)[own] for k in range(len(trials))]
        )
        images -= images.sum(1, keepdims=True) / max(len(data), 1)
        # A faint source keeps the size at which it was found.
        prior = (np.log(trials / sites.size[at]) / EXTRACTION.size_scatter) ** 2
        sizes.append(trials[np.argmin(prior - (images @ data).clip(0) ** 2 / ((images**2).sum(1) + 1e-300))])
    return np.array(sizes)

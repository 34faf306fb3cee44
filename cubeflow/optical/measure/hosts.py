"""Objects first: the redshift, the kind and the lines of each white-light source, from its own spectrum."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import spatial

from cubeflow.core.flux import LINE_FLUX, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.optical.cleaning.star_subtraction import COMPACT
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.deblend import overlaps
from cubeflow.optical.measure.spectra import half_light_radius, sites_of, spectra_of
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import galaxy_profile, shared_light
from cubeflow.optical.psf.stamps import draw
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.templates import SMOOTH_KMS, smooth

_LEAST_SNR = 15  # of a whole spectrum; a fainter continuum says nothing of the redshift
_RESOLVED_STAR = 0.01  # the odds that a source wider than the seeing is a star all the same
_DIFFUSE = 0.5  # the light around a source, as a share of its peak
_SIZE_SCATTER = 0.2  # in logs
_FEWEST_PLANES = 16
_FAR = 6  # seeing discs
_LINE_KMS = 600  # on either side of a neighbour's line


def fit_hosts(
    cube: xr.DataArray, noise: OpticalNoise, scatter: Scatter, sources: Table, peaks: Table
) -> tuple[dict[int, Host], np.ndarray]:
    """The hosts by their row in `sources`, and every row's AB magnitude with its error."""
    rows, magnitudes = np.flatnonzero(sources["reliability"] >= 0.5), np.full((len(sources), 2), np.nan)
    if not len(rows):
        return {}, magnitudes
    real, unit, hosts = sources[rows]["x", "y", "size"], np.median(noise.sigma), {}
    real["size"] = _fitted_sizes(noise, real)
    # The templates explain the absorption lines, which are then no noise.
    smooth_sky = replace(scatter, roughness=0 * scatter.roughness)
    spectra = spectra_of(cube, noise, smooth_sky, real, "sky pair", deblend=True)
    fluxes, errors, seeing = spectra.flux.values, spectra.error.values, scatter.filters.fwhm
    mixing = overlaps(noise, sites_of(noise, real), *map(float, noise.moffat(noise.shape[0] // 2)))
    correlation, tree = noise.correlated_planes, spatial.KDTree(np.c_[peaks["y"], peaks["x"]])
    to_jansky, sigma = (
        _jansky(Geometry.of(cube), noise) * unit,
        SMOOTH_KMS / np.median(abs(noise.sampling.kms)),
    )

    identifier, white = Identifier(noise), np.nan_to_num(noise.white)

    def spectrum(at: int) -> tuple[np.ndarray, np.ndarray]:
        return np.nan_to_num(fluxes[at] / unit).astype(float), np.nan_to_num(
            (unit / errors[at].astype(float)) ** 2
        )

    for at, row in enumerate(rows.tolist()):
        flux, weights = spectrum(at)
        if not weights.any() or _is_lump(white, real[at], seeing):
            continue
        magnitudes[row] = _magnitude(flux, weights / correlation, to_jansky, noise)
        if flux @ weights < _LEAST_SNR * np.sqrt(weights.sum() * correlation):
            continue
        # No profile is exact, so as much of a brighter neighbour's features may be left as were taken.
        span = slice(*mixing.indptr[at : at + 2])
        for other, share in zip(mixing.indices[span], mixing.data[span], strict=True):
            if (light := spectrum(other)[0]) @ weights > 2 * flux @ weights:
                light -= smooth(light, weights, sigma)
                left = (flux - smooth(flux, weights, sigma)) @ (weights * light) / (light**2 @ weights)
                flux -= np.clip(left, -share, share) * light
        near = peaks[tree.query_ball_point((real["y"][at], real["x"][at]), _FAR * seeing)]
        star_odds = _RESOLVED_STAR if real["size"][at] > COMPACT * seeing else 1
        used = ~_foreign_lines(noise, real[at], near, near["host"] == row)
        if np.count_nonzero(weights * used) >= _FEWEST_PLANES:
            hosts[row] = Host.fit(identifier, flux, weights, used, star_odds)
    return hosts, magnitudes


def _fitted_sizes(noise: OpticalNoise, sources: Table) -> np.ndarray:
    """The FWHM of the round galaxy that fits each source's own pixels best, on a level background."""
    sites, white, error = sites_of(noise, sources), noise.white, noise.white_error
    fwhm, beta = map(float, noise.moffat(noise.shape[0] // 2))
    tree, sizes, sampling = spatial.KDTree(sites["centre"]), [], noise.sampling
    for at, site in enumerate(sites):
        corner = np.maximum(site["centre"].round() - site["reach"], 0).astype(int)
        stamp = tuple(map(slice, corner, (site["centre"].round() + site["reach"] + 1).astype(int)))
        pixels = np.moveaxis(np.indices(white[stamp].shape), 0, -1) + corner
        own = (tree.query(pixels)[1] == at) & np.isfinite(white[stamp] + error[stamp])
        data = white[stamp][own] / (np.median(error[stamp][own]) if own.any() else 1)
        trials = np.linspace(fwhm, 1.6 * site["size"], 25)
        misfits = []
        for size in trials:
            profile = galaxy_profile(fwhm, beta, half_light_radius(size, fwhm))
            image = draw(*profile, sampling.sides, sampling.spots, *(site["centre"] - corner), *own.shape)[
                own
            ]
            image -= image.sum() / max(len(image), 1)
            # A faint source keeps the size at which it was found.
            prior = (np.log(size / site["size"]) / _SIZE_SCATTER) ** 2
            misfits.append(prior - max(image @ data, 0) ** 2 / (image @ image + 1e-300))
        sizes.append(trials[np.argmin(misfits)])
    return np.array(sizes)


def _is_lump(white: np.ndarray, source: Table, seeing: float) -> bool:
    """Whether most of the light at a source is that of something larger, whose centre lies elsewhere."""
    centre = np.round([source["y"], source["x"]]).astype(int)
    own, near, far = (
        white[*map(slice, (centre - n).clip(0), centre + n + 1)]
        for n in (1, round(2 * source["size"]), round(_FAR * seeing))
    )
    return bool(np.median(near) > _DIFFUSE * own.max() and own.max() < 0.8 * far.max())


def _foreign_lines(noise: OpticalNoise, source: Table, peaks: Table, is_own: np.ndarray) -> np.ndarray:
    """The planes in which an emitter may light up a source, and lacks the continuum to be deblended."""
    z, foreign = np.asarray(peaks["z"]), np.zeros(noise.shape[0], bool)
    distance = noise.distance(peaks["y"] - source["y"], peaks["x"] - source["x"])
    # A bright line may belong to a nebula far larger than the template that found it.
    reaches = (peaks["snr"] * shared_light(distance, peaks["size"], source["size"]) > 1) | (peaks["snr"] > 10)
    for at in np.flatnonzero((peaks["host"] < 0) & (peaks["reliability"] >= 0.5) & reaches):
        reach = _LINE_KMS / abs(noise.sampling.at(noise.sampling.kms, z[at])) + 1
        if not (abs(z[is_own] - z[at]) < reach).any():
            foreign |= abs(np.arange(len(foreign)) - z[at]) < reach
    return foreign


def _jansky(geometry: Geometry, noise: OpticalNoise) -> np.ndarray:
    """The flux density of a voxel of value 1, by plane; NaN if it cannot be known."""
    wavelength = noise.sampling.wavelength
    return (LINE_FLUX / u.AA).to(
        u.Jy, line_flux_scale(geometry, wavelength), u.spectral_density(wavelength * u.AA)
    )


def _magnitude(flux: np.ndarray, weights: np.ndarray, jansky: np.ndarray, noise: OpticalNoise) -> tuple:
    """Through a filter that counts every photon in the band, but for the planes that are far the noisiest."""
    shares = abs(noise.sampling.kms) * np.minimum(4 * weights / np.median(weights[weights > 0]), 1)
    taps = jansky * shares / shares.sum()
    mean, error = taps @ flux, np.sqrt(np.sum(taps[weights > 0] ** 2 / weights[weights > 0]))
    return (8.9 - 2.5 * np.log10(mean), 2.5 / np.log(10) * error / mean) if mean > error else (np.nan, np.nan)

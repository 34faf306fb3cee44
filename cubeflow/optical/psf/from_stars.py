"""Measure the seeing on the sharpest bright source of the white-light image."""

import numpy as np
from scipy import ndimage

from cubeflow.core.seeing import TYPICAL_BETA, Seeing
from cubeflow.optical.noise.model import SEEING_PIXELS, OpticalNoise, Sampling
from cubeflow.optical.psf.moffat import moffat

ASSUMED_ARCSEC = 0.8
_WIDEST_ARCSEC = 2.1
_LEAST_SNR, _BETA_SNR = 40, 200  # to measure the width, and the wings
_TRIED = 30
LEAST_SHARE = 0.45  # of an assumed seeing, that the true one may be


def usual_seeing(noise: OpticalNoise) -> Seeing:
    """What is assumed until a star says otherwise."""
    return Seeing.typical(_usual_pixels(noise) * noise.sampling.pixel, _white_wavelength(noise))


def _white_wavelength(noise: OpticalNoise) -> float:
    return float(np.average(noise.sampling.wavelength, weights=(noise.sigma.min() / noise.sigma) ** 2))


def _usual_pixels(noise: OpticalNoise) -> float:
    return float(
        np.clip(ASSUMED_ARCSEC / noise.sampling.pixel, *noise.sampling.sides.min() * np.array([2, 4]))
    )


def seeing_from_stars(noise: OpticalNoise) -> tuple[Seeing, float, str]:
    """The seeing, the share of it that the true one may be, and a note on where it came from."""
    sampling, weights = noise.sampling, noise.segment_weights
    usual = _usual_pixels(noise)
    white, error = noise.white, noise.field / np.sqrt(weights.sum())
    image, widths = np.nan_to_num(white / error), usual / sampling.sides
    radii, window = (np.maximum(np.round(k * widths), 3).astype(int) for k in (3.5, 2))
    sharp = usual * (ndimage.gaussian_filter(image, widths / 3) - ndimage.gaussian_filter(image, widths))
    y, x = np.nonzero((sharp == ndimage.maximum_filter(sharp, window)) & (sharp > _LEAST_SNR / 3))
    stamps = [
        tuple(
            slice(max(at - radius, 0), at + radius + 1)
            for at, radius in zip((y[i], x[i]), radii, strict=True)
        )
        for i in np.argsort(-sharp[y, x], kind="stable")[:_TRIED]
    ]
    fits = [(_fit(sampling, white, error, stamp, usual), stamp) for stamp in stamps]
    least = 1.2 * sampling.sides.min()
    widest = max(_WIDEST_ARCSEC / sampling.pixel, 5.5 * sampling.sides.min())
    fits = [(fit, stamp) for fit, stamp in fits if fit["snr"] > _LEAST_SNR and least < fit["fwhm"] < widest]
    if not fits:
        fwhm = usual * sampling.pixel
        note = (
            f"no FSF cards and no compact source: assumed a seeing of {fwhm:.2g} arcsec (--seeing overrides)"
        )
        return usual_seeing(noise), LEAST_SHARE, note
    # Galaxies are wider than stars, so the sharpest source is the best guess; among equals, the brightest.
    fit, stamp = min(
        fits, key=lambda each: each[0]["fwhm"] * (1 + 6 / each[0]["snr"] + each[0]["snr"] ** -0.5 / 4)
    )
    seeing = Seeing.typical(fit["fwhm"] * sampling.pixel, _white_wavelength(noise), fit["beta"])
    if fit["snr"] > _BETA_SNR and (weights > 0).sum() >= 3:
        seeing = _by_wavelength(noise, stamp, fit) or seeing
    # One source may be a galaxy, whereas two of one width are stars.
    alike = sum(abs(other["fwhm"] / fit["fwhm"] - 1) < 0.06 for other, _ in fits)
    return (
        seeing,
        1.0 if alike > 1 else 0.55,
        (
            f"no FSF cards: measured a seeing of {seeing.fwhm(np.median(sampling.wavelength)):.2f} arcsec "
            f"on the sharpest source, at x={fit['x']:.0f}, y={fit['y']:.0f} (--seeing overrides)"
        ),
    )


def _by_wavelength(noise: OpticalNoise, stamp: tuple[slice, ...], white: dict[str, float]) -> Seeing | None:
    sampling, segments = noise.sampling, np.flatnonzero(noise.segment_weights > 0)
    fits = [
        _fit(
            sampling,
            noise.continuum[k],
            noise.field / np.sqrt(noise.segment_weights[k]),
            stamp,
            white["fwhm"],
            white["beta"],
        )
        for k in segments
    ]
    if (np.array([fit["snr"] for fit in fits]) > _LEAST_SNR).sum() < 3:
        return None
    band = float(sampling.wavelength.min()), float(sampling.wavelength.max())
    places = np.sign(sampling.step[0]) * ((segments + 0.5) / len(noise.continuum) - 0.5)
    terms = np.polyfit(places, [fit["fwhm"] for fit in fits], 1, w=[min(fit["snr"], 300) for fit in fits])
    if not np.polyval(terms, [-0.5, 0.5]).min() > SEEING_PIXELS[0]:
        return None
    return Seeing(tuple((terms * sampling.pixel).tolist()), (white["beta"],), band)


def _fit(
    sampling: Sampling,
    image: np.ndarray,
    error: np.ndarray,
    stamp: tuple[slice, ...],
    fwhm: float,
    beta: float | None = None,
) -> dict[str, float]:
    """A Moffat on a flat background. Its β is held near the usual one unless the source is bright."""
    from scipy import optimize  # slow to import, and most cubes state their seeing

    good = np.isfinite(image[stamp] + error[stamp])
    y, x = (index[good] + cut.start for index, cut in zip(np.indices(good.shape), stamp, strict=True))
    if good.sum() < 20:
        return {"snr": 0, "fwhm": fwhm}
    unit = np.median(error[stamp][good])
    values, errors = image[stamp][good] / unit, error[stamp][good] / unit
    peak = np.argmax(
        values / (1 + sampling.squared_distances(y - y.mean(), x - x.mean()).min(0) / (2 * fwhm) ** 2)
    )

    def star(p: np.ndarray) -> np.ndarray:
        return p[0] * moffat(sampling.squared_distances(y - p[2], x - p[1]), p[3], p[4]).mean(0)

    def residuals(p: np.ndarray) -> np.ndarray:
        model = star(p) + p[5]
        prior = (p[4] - TYPICAL_BETA) / 0.3 if beta is None else (p[4] - beta) * 1e3
        return np.append((model - values) / np.hypot(errors, 0.02 * values), prior)

    start = [max(values[peak], 1) * 2 * fwhm**2, x[peak], y[peak], fwhm, beta or TYPICAL_BETA, 0]
    bounds = (
        [0, x.min() - 1, y.min() - 1, 0.3, 1.5, -np.inf],
        [np.inf, x.max() + 1, y.max() + 1, 100, 8, np.inf],
    )
    found = optimize.least_squares(
        residuals, start, bounds=bounds, loss="soft_l1", f_scale=3, x_scale="jac", max_nfev=40
    ).x
    snr = np.linalg.norm(star(found) / errors)
    inside = x.min() + 1 < found[1] < x.max() - 1 and y.min() + 1 < found[2] < y.max() - 1
    return dict(zip(("snr", "x", "y", "fwhm", "beta"), map(float, (snr * inside, *found[1:5])), strict=True))

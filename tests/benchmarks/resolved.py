"""How well simulated discs and nebulae are measured: `python -m tests.benchmarks.resolved [SCENES]`.

Each is a clumpy exponential that is cut at its diameter, in white noise and a seeing of 0.7″. Its S/N is that
of the sum of the brightest voxels that hold 90% of its flux.
"""

import itertools
import sys

import numpy as np
from scipy import ndimage, signal

import cubeflow
from cubeflow.optical.psf.moffat import moffat

FIRST, STEP, LINE, SEEING = 6500, 1.25, 6625, 3.5  # Å, and pixels of 0.2″
C_KMS = 299_792.458


def star(x, y, fwhm):
    """The image of a point source, for one FWHM or for one a plane."""
    return moffat(x**2 + y**2, np.reshape(fwhm, (-1, 1, 1)), 2.8)


def disc(random, shape, radius, speed):
    """The light, with a sum of 1, and the velocity of an inclined, clumpy disc."""
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2 + random.uniform(-1, 1, (2, 1, 1))
    angle, ratio = random.uniform(0, np.pi), random.uniform(0.35, 1)
    major, minor = x * np.cos(angle) + y * np.sin(angle), (y * np.cos(angle) - x * np.sin(angle)) / ratio
    distance, clumps = (
        np.hypot(major, minor),
        ndimage.gaussian_filter(random.normal(size=shape), 1 + radius / 12),
    )
    light = np.exp(0.6 * clumps / clumps.std() - 3.2 * distance / radius) * (distance < radius)
    return light / light.sum(), speed * np.tanh(4 * distance / radius) * major / distance


def observed(shape, light, velocity, sigma, centre=LINE):
    """The flux density of a line with this observed `sigma` in km/s, through the seeing."""
    kms, model = C_KMS * ((FIRST + STEP * np.arange(shape[0])) / centre - 1), np.zeros(shape, "float32")
    near = abs(kms) < np.max(np.abs(velocity)) + 5 * sigma
    line = np.exp(-0.5 * ((kms[near, None, None] - velocity) / sigma) ** 2)
    line = light * line / line.sum(0) / STEP
    model[near] = signal.fftconvolve(line, star(*np.ogrid[-20:21, -20:21], SEEING), "same", axes=(1, 2))
    return model


def as_cube(model, seed):
    """With unit noise, and a little photon noise."""
    header = {
        "CTYPE1": "RA---TAN",
        "CTYPE2": "DEC--TAN",
        "CTYPE3": "WAVE",
        "CUNIT3": "Angstrom",
        "CRVAL3": FIRST,
    }
    header |= {"CDELT1": -0.2 / 3600, "CDELT2": 0.2 / 3600, "CDELT3": STEP, "CRPIX3": 1}
    header |= {"BUNIT": "1e-20 erg / (s cm2 Angstrom)", "FSF00FWA": 0.7, "FSF00FWB": 0, "FSF00BET": 2.8}
    variance = np.float32(1 + 0.003 * model.clip(0))
    data = model + np.sqrt(variance) * np.random.default_rng(seed).standard_normal(model.shape, "float32")
    cube = cubeflow.open_cube(np.float32(data), header)
    return cube.assign_coords(variance=(cube.dims, variance))


def measure(seed, arcsec, snr):
    """The rows on a scene's line, the flux over the true one, and the pulls of the velocities."""
    random, shape = np.random.default_rng([seed, arcsec, snr]), (200, *[max(50, round(7.5 * arcsec))] * 2)
    sigma = np.hypot(50, random.uniform(120, 280) if seed % 2 else random.uniform(25, 70))
    model = observed(shape, *disc(random, shape[1:], arcsec / 0.4, random.uniform(0, 220)), sigma)
    brightest = np.cumsum(np.sort(model, axis=None)[::-1], dtype=float)
    model *= snr * np.sqrt(np.argmax(brightest > 0.9 * brightest[-1])) / (0.9 * brightest[-1])
    result = cubeflow.find(as_cube(model, seed), progress=False, workers=1)
    rows = result.catalog[np.ma.filled(abs(result.catalog["wavelength"] - LINE) < 20, False)]
    if not len(rows):
        return 0, 0, []
    maps = result.source(rows["id"][0]).moments
    own = model[:, maps.y.values][:, :, maps.x.values]
    kms = C_KMS * (result.cube.wavelength.values / maps.wavelength - 1)
    pulls = ((maps["moment1"] - np.tensordot(kms, own, 1) / (own.sum(0) + 1e-9)) / maps["moment1_err"]).values
    return len(rows), rows["flux"][0] / (STEP * model.sum()), pulls[np.isfinite(pulls)]


if __name__ == "__main__":
    for snr, arcsec in itertools.product((20, 40, 100), (2, 4, 8, 16, 30)):
        counts, fluxes, pulls = zip(
            *(measure(n, arcsec, snr) for n in range(int([*sys.argv, 10][1]))), strict=True
        )
        near, pull = sum(abs(flux - 1) < 0.1 for flux in fluxes), np.std(np.concatenate(pulls))
        print(
            f"S/N {snr}, {arcsec}″, of {len(counts)}: one row {counts.count(1)}, flux to 10% {near},", end=" "
        )
        print(f"median flux {np.median(fluxes):.2f}, rms pull {pull:.2f}", flush=True)

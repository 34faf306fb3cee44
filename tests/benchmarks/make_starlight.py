"""Rebuild cubeflow/optical/redshift/starlight.npz from the MaStar spectra that SDSS publishes.

pip download --no-deps sdss-mangadap==4.5.0
python tests/benchmarks/make_starlight.py sdss_mangadap-4.5.0-py3-none-any.whl
"""

import gzip
import io
import sys
import zipfile
from fnmatch import filter as matching
from importlib.resources import files

import numpy as np
from astropy.io import fits
from scipy import ndimage

POPULATIONS = ("A00.003-Z-0.33", "A00.300-Z-0.33", "A01.000-Z+0.00", "A09.000-Z+0.35")  # Gyr, log Z
STARS = 12


def read(wheel, pattern):
    """Wavelengths, and the spectra of the files that match, each with a median of 1."""
    names = sorted(matching(wheel.namelist(), f"*/spectral_templates/{pattern}.fits.gz"))
    hdus = [fits.open(io.BytesIO(gzip.decompress(wheel.read(name))))[0] for name in names]
    header, spectra = hdus[0].header, np.array([hdu.data / np.median(hdu.data) for hdu in hdus])
    return 10 ** (header["CRVAL1"] + header["CDELT1"] * np.arange(spectra.shape[1])), spectra


def most_distinct(spectra, count):
    """Each next spectrum is the one whose features are least like those already chosen."""
    features = spectra / ndimage.gaussian_filter1d(spectra, 150, mode="nearest") - 1
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    likeness = features @ features.T
    chosen = [likeness.sum(0).argmax()]
    while len(chosen) < count:
        chosen.append(likeness[chosen].max(0).argmin())
    return spectra[chosen]


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        models = [read(wheel, f"mastar_ssp_noism_v1.0/*{name}") for name in POPULATIONS]
        observed, stars = read(wheel, "mastarhc_v2_noism/*")
    wavelength = models[0][0]
    stars = np.array([np.interp(wavelength, observed, star) for star in stars])
    np.savez_compressed(
        files("cubeflow.optical.redshift") / "starlight.npz",
        band=wavelength[[0, -1]],
        populations=np.concatenate([spectrum for _, spectrum in models]).astype("float16"),
        stars=most_distinct(stars, STARS).astype("float16"),
    )

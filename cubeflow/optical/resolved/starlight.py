"""What the white light says of a resolved source: whether it is two galaxies, and its magnitude."""

import astropy.units as u
import numpy as np
from scipy import ndimage

from cubeflow.core.flux import LINE_FLUX, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import paint
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.resolved.listing import Listing
from cubeflow.optical.tuning import RESOLVED


def nuclei_among(listing: Listing, noise: OpticalNoise, rows: list[int]) -> list[int]:
    """Those of one mask's rows that are galaxies of their own, the brightest first.

    A knot lies on its galaxy's starlight, or moves with it. Another galaxy is parted from it by a valley in
    the white light, and by its velocity.
    """
    redshift, snr = (column(listing.catalog, name) for name in ("redshift", "continuum_snr"))
    rows = [row for row in rows if np.isfinite(redshift[row]) and snr[row] > RESOLVED.least_snr]
    if len(rows) < 2:
        return rows
    white, nuclei = np.nan_to_num(noise.white), list[int]()

    def light(start: int, end: int) -> np.ndarray:
        way = np.linspace(listing.places[start, 1:], listing.places[end, 1:], 17)
        return ndimage.map_coordinates(white, way.T, order=1, mode="nearest")

    def is_apart(row: int, other: int) -> bool:
        kms, between = C_KMS * abs(redshift[row] - redshift[other]) / (1 + redshift[row]), light(row, other)
        return bool(kms > RESOLVED.apart_kms and between.min() < RESOLVED.valley * between[0])

    for row in sorted(rows, key=lambda row: -light(row, row)[0]):
        if all(is_apart(row, other) for other in nuclei):
            nuclei.append(row)
    return nuclei


def magnitude_of(outline: np.ndarray, lines: list[dict], noise: OpticalNoise, geometry: Geometry) -> dict:
    """AB, of the continuum within the runs of an `outline` and of the `lines`, over the whole band."""
    paint(
        outline, np.ones(len(outline), "int32"), (0, 0, 0), inside := np.zeros((1, *noise.shape[1:]), "int32")
    )
    sampling, inside = noise.sampling, inside[0] > 0
    spectrum = np.nansum(noise.continuum[:, inside], 1) @ noise.segment_shares
    np.add.at(
        spectrum,
        np.clip([round(line["z"]) for line in lines], 0, len(spectrum) - 1),
        [line["voxel_sum"] for line in lines],
    )
    scale = line_flux_scale(geometry, sampling.wavelength)
    jansky = (LINE_FLUX / u.AA).to(u.Jy, scale, u.spectral_density(sampling.wavelength * u.AA))
    taps = jansky * abs(sampling.kms) / abs(sampling.kms).sum()
    error = np.sqrt(noise.variance_of_sum(np.nan_to_num(noise.white_error) * inside, (1, 2))) * taps.sum()
    if not (mean := taps @ spectrum) > error:
        return {}
    share = np.hypot(error / mean, RESOLVED.unseen)
    return {"magnitude": 8.9 - 2.5 * np.log10(mean), "magnitude_err": 2.5 / np.log(10) * share}

"""A source's peaks, its local noise and its fitted profile, from the sums in its mask."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.correlation import sum_variance
from cubeflow.core.numerics.moments import Sums
from cubeflow.radio.measure.profile_fit import MEASURES, fit_profile
from cubeflow.radio.measure.tuning import PROFILE_OUTLINE

if TYPE_CHECKING:
    from cubeflow.radio.measure.sources import Photometer


def peaks_and_profile(photometer: "Photometer", sums: Sums, box: Box, to_sky: np.ndarray) -> dict[str, Any]:
    """Those columns. `peak_intensity` is a flux per arcsec² here, and `z_fit` a channel."""
    noise, typical, channels = photometer.noise, photometer.typical, box.slices[0]
    scale, widths = typical * photometer.flux_per_voxel(box, to_sky), photometer.channel_width[channels]
    # A cube with no flux scale still has a line's shape.
    has_flux = np.isfinite(scale).all()
    density, unit = (scale / widths, 1.0) if has_flux else (1.0, np.nan)
    spectrum, sigma = sums.spectrum * density, np.sqrt(sums.variance) * density
    row: dict[str, Any] = {"profile": "none", "peak_voxel": typical * float(sums.peaks.max())}
    row["rms"] = typical * np.sqrt(sums.image_variance.sum() / (sums.voxels - sums.blanks))
    row["peak_flux"], row["peak_flux_err"] = unit * spectrum.max(), unit * sigma[spectrum.argmax()]

    along_z = sum_variance(sigma, noise.spectral_correlation) / (sigma @ sigma)
    pixel, per_area = np.argmax(sums.image), scale[len(scale) // 2] / abs(np.linalg.det(to_sky))
    row["peak_intensity"] = per_area * sums.image.flat[pixel]
    row["peak_intensity_err"] = per_area * np.sqrt(along_z * sums.image_variance.flat[pixel])

    profile = fit_profile(spectrum, sigma, noise.channel[channels] > 0, noise.spectral_correlation)
    if profile is None:
        return row
    at = int(np.clip(np.rint(profile.measures[0]), 0, len(sigma) - 1))
    kms = abs(photometer.channel_kms[channels][at])
    errors = PROFILE_OUTLINE * np.sqrt(
        [sum_variance(each * sigma, noise.spectral_correlation) for each in profile.response]
    )
    factors = 1, unit, unit * widths[at], kms, kms
    for name, value, error, factor in zip(MEASURES, profile.measures, errors, factors, strict=True):
        row[f"{name}_fit"], row[f"{name}_fit_err"] = value * factor, error * factor
    return row | {"profile": profile.kind, "z_fit": row["z_fit"] + box.start[0]}

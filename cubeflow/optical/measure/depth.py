"""How faint a line an optical cube can show, by wavelength and over the field."""

import numpy as np

from cubeflow.core.geometry import Geometry
from cubeflow.detection.probes import Depth
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.tables import flux_scales
from cubeflow.optical.measure.tuning import SPECTRUM_LINES
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.redshift.line_profiles import PLAIN, line_taps


def line_depth(geometry: Geometry, noise: OpticalNoise) -> Depth:
    """The error of the flux of a point source's narrow line, as the search's own filter has it."""
    sampling, scatter, width = noise.sampling, Scatter.of(noise), float(SPECTRUM_LINES.narrow_kms)
    kms, planes = abs(sampling.kms), np.arange(noise.shape[0])
    reach = int(np.ceil(2 * np.max(np.hypot(width, sampling.lsf_kms) / kms)))
    shares = line_taps(sampling.kms, sampling.lsf_kms, width, PLAIN, reach) * kms[:, None]
    # A profile p gives its flux with an error of σ / √Σp², and for a Moffat Σp² = p(0) (β - 1) / (2β - 1).
    fwhm, beta = noise.moffat(planes)
    sharpness = np.vectorize(moffat)(0.0, fwhm, beta) * (beta - 1) / (2 * beta - 1)
    errors = noise.sigma * noise.excess * scatter.correlated[0] / np.sqrt(sharpness)
    inverse = np.pad((noise.filled > 0) / errors / flux_scales(geometry, sampling), reach)
    taps = shares * np.lib.stride_tricks.sliding_window_view(inverse, 2 * reach + 1)
    y, x = np.indices(noise.shape[1:])
    with np.errstate(divide="ignore", invalid="ignore"):
        by_plane = np.sqrt(noise.variance_of_sum(taps, (0,))) / (taps**2).sum(1)
        by_pixel = noise.field * scatter.local(len(planes) // 2, y, x, size=0) / scatter.coverage[0] ** 2
    typical, covered = np.nanmedian(by_pixel), np.minimum(noise.filled / np.isfinite(noise.field).mean(), 1)
    return Depth(sampling.wavelength, by_plane * typical, covered, by_pixel / typical, sampling.pixel**2)

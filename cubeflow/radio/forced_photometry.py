"""Fluxes of a radio cube in given apertures or masks."""

import numpy as np
import xarray as xr
from astropy.table import Column, Table

from cubeflow.core.flux import flux_scale
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.filters import fwhm_axes
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.detection.photometry import Photometry, first_known, if_positive
from cubeflow.detection.stacking import Spectrum
from cubeflow.radio.measure.apertures import aperture_spectra
from cubeflow.radio.measure.columns import COLUMNS
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.noise.model import Noise


class AperturePhotometry(Photometry):
    """Sums within circles on the sky."""

    columns = COLUMNS
    size_columns = ("radius", "hi_size", "major")
    foreign_options = ("size", "line")
    default_width_kms = 300.0

    def __init__(self, cube: xr.DataArray, noise: Noise) -> None:
        super().__init__(cube, noise)
        self.flux_unit = getattr(flux_scale(self.geometry), "unit", None)
        self.lags = noise.spectral_correlation

    def sizes(self, listed: Table) -> np.ndarray:
        matrix = self.geometry.arcsec_per_pixel
        pixel = 1 if matrix is None else np.linalg.norm(matrix, 2)
        beam = pixel * fwhm_axes(self.noise.beam_covariance)[1]
        boxed = np.fmax(pixel * column(listed, "extent"), beam)
        # A diffuse disc reaches far beyond its `hi_size`, which is where it falls to 1 M☉/pc².
        disc = np.maximum(0.7 * if_positive(listed, "hi_size"), np.nan_to_num(column(listed, "major")))
        return first_known(column(listed, "radius"), np.hypot(beam, disc), boxed)

    def spectra(
        self, places: np.ndarray, sizes: np.ndarray, reach: np.ndarray
    ) -> tuple[list[Spectrum], np.ndarray]:
        return aperture_spectra(self.cube, self.noise, places, sizes, reach)

    def spectral_values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "freq": self.geometry.frequency(z),
            "velocity": C_KMS * (1 / self.geometry.frequency_ratio(z) - 1),
        }

    def in_masks(self, masks: Masks) -> Table:
        """The catalogue of `find`, less what only a search gives."""
        catalog = measure_sources(self.cube, masks, self.noise)
        catalog["id"] = Column(masks.peaks["id"], description="The source's value in the mask")
        blank = catalog["voxel_sum_err"] == 0
        for name in ("flux", "flux_err", "voxel_sum", "voxel_sum_err"):
            catalog[name].mask |= np.ma.filled(blank, True)
        searched = ("snr", "reliability", "measured_by", "flux_mask", "flux_net")
        return catalog[[name for name in catalog.colnames if not name.startswith(searched)]]

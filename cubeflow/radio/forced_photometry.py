"""Fluxes of a radio cube in given apertures or masks."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from astropy.table import Column, Table

from cubeflow.core.flux import flux_scale
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.filters import fwhm_axes
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.detection.photometry import Photometry, first_known, if_positive, masked
from cubeflow.detection.stacking import Spectrum
from cubeflow.radio.measure.apertures import LARGEST_PIXELS, aperture_spectra
from cubeflow.radio.measure.columns import COLUMNS
from cubeflow.radio.measure.dirty_beam import beam_excess
from cubeflow.radio.measure.growth import grow_apertures
from cubeflow.radio.measure.options import BeamOptions
from cubeflow.radio.measure.sidelobes import beam_responses
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.measure.units import JY_KMS, conversions
from cubeflow.radio.noise.model import Noise


class AperturePhotometry(Photometry):
    """Sums within circles on the sky."""

    columns = COLUMNS
    size_columns = ("radius", "hi_size", "major")
    foreign_options = ("size", "line")
    default_width_kms = 300.0

    def __init__(self, cube: xr.DataArray, noise: Noise, psf: Any = None) -> None:
        super().__init__(cube, noise)
        self.psf, self.excess = psf, None if psf is None else beam_excess(psf, self.geometry, noise)
        self.flux_unit = getattr(flux_scale(self.geometry), "unit", None)
        self.lags = noise.spectral_correlation
        matrix = self.geometry.arcsec_per_pixel
        self.pixel = 1 if matrix is None else np.linalg.norm(matrix, 2)

    @classmethod
    def of(cls, cube: xr.DataArray, noise: Noise, options: BeamOptions) -> Self:
        return cls(cube, noise, options["psf"])

    def grown(
        self, places: np.ndarray, sizes: np.ndarray, free: np.ndarray, flux: np.ndarray, error: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def measure(rows: np.ndarray, radii: np.ndarray, widths: np.ndarray) -> np.ndarray:
            allowed = np.minimum(radii, self.pixel * LARGEST_PIXELS / 2)  # pixels need not be square
            return np.where(radii > allowed, np.nan, self.window_sums(places[rows], allowed, widths)[1][:2])

        units = [self.geometry.typical_channel_kms, self.pixel, self.pixel]
        return grow_apertures(measure, places * units, sizes, free, flux, error)

    def sizes(self, listed: Table) -> np.ndarray:
        beam = self.pixel * fwhm_axes(self.noise.beam_covariance)[1]
        boxed = np.fmax(self.pixel * column(listed, "extent"), beam)
        # A diffuse disc reaches far beyond its `hi_size`, which is where it falls to 1 M☉/pc².
        disc = np.maximum(0.7 * if_positive(listed, "hi_size"), np.nan_to_num(column(listed, "major")))
        return first_known(column(listed, "radius"), np.hypot(beam, disc), boxed)

    def spectra(
        self, places: np.ndarray, sizes: np.ndarray, reach: np.ndarray
    ) -> tuple[list[Spectrum], np.ndarray]:
        return aperture_spectra(self.cube, self.noise, places, sizes, reach, self.excess)

    def spectral_values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "freq": self.geometry.frequency(z),
            "velocity": C_KMS * (1 / self.geometry.frequency_ratio(z) - 1),
        }

    def catalog(self, listed: Table, measured: dict[str, Any]) -> Table:
        """With the flux in Jy km/s too."""
        table = super().catalog(listed, measured)
        if self.flux_unit is not None:
            factor, _ = conversions(self.flux_unit, column(table, "freq"))
            for end in ("", "_err"):
                table[f"flux_kms{end}"] = Column(factor * column(table, f"flux{end}"), unit=JY_KMS)
        return masked(table)

    def in_masks(self, masks: Masks) -> Table:
        """The catalogue of `find`, less what only a search gives."""
        if self.psf is not None:
            masks = replace(masks, peaks=beam_responses(self.cube, masks, self.noise, self.psf))
        catalog = measure_sources(self.cube, masks, self.noise)
        catalog["id"] = Column(masks.peaks["id"], description="The source's value in the mask")
        blank = catalog["voxel_sum_err"] == 0
        for name in ("flux", "flux_err", "voxel_sum", "voxel_sum_err"):
            catalog[name].mask |= np.ma.filled(blank, True)
        searched = ("snr", "reliability", "measured_by", "flux_mask", "flux_net")
        return catalog[[name for name in catalog.colnames if not name.startswith(searched)]]

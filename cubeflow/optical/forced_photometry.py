"""Line fluxes of an optical cube at given places or in given masks."""

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.detection.photometry import Photometry
from cubeflow.detection.stacking import Spectrum
from cubeflow.optical.measure.columns import LINE_COLUMNS
from cubeflow.optical.measure.line_sums import plane_fluxes, profile_spectra, spectral_lags, sum_line_masks
from cubeflow.optical.noise.model import OpticalNoise


class ProfilePhotometry(Photometry):
    """Sums weighted by a source's profile on the sky."""

    columns = LINE_COLUMNS
    size_columns = ("size",)
    foreign_options = ("radius", "primary_beam", "continuum", "psf")
    default_width_kms = 600.0

    def __init__(self, cube: xr.DataArray, noise: OpticalNoise) -> None:
        super().__init__(cube, noise)
        self.flux_unit = None if plane_fluxes(self.geometry, noise) is None else LINE_FLUX
        self.lags = spectral_lags(noise)

    def sizes(self, listed: Table) -> np.ndarray:
        seeing = self.noise.moffat(len(self.cube) // 2)[0]
        return np.fmax(column(listed, "size"), seeing * self.noise.sampling.pixel)

    def spectra(
        self, places: np.ndarray, sizes: np.ndarray, reach: np.ndarray
    ) -> tuple[list[Spectrum], np.ndarray]:
        return profile_spectra(self.cube, self.noise, places, sizes / self.noise.sampling.pixel, reach)

    def spectral_values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return {"wavelength": self.geometry.wavelength(z)}

    def in_masks(self, masks: Masks) -> Table:
        sums = sum_line_masks(self.cube, masks, self.noise)
        sums["id"] = masks.peaks["id"]
        return self.catalog(sums, {name: sums[name] for name in ("flux", "flux_err", "flag", "n_voxels")})

"""An integral-field spectrograph, its night sky and the flaws of its data."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from astropy.io import fits

from cubeflow.core.boxes import Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.line_list import air_to_vacuum, vacuum_to_air
from cubeflow.core.numerics.filters import FWHM

PIVOT = 7000.0
_RANGES = {
    "pixel": (0.01, 10),
    "start": (3000, 11000),
    "step": (0.05, 20),
    "seeing": (0.01, 20),
    "seeing_slope": (-1, 1),
    "beta": (1.5, 100),
    "lsf": (0.05, 50),
    "rms": (0, 1e9),
    "correlation": (0, 0.45),
    "variance_scale": (0.01, 100),
    "edge": (0, 1e4),
    **dict.fromkeys(("sky_lines", "photon_noise", "stripes", "smooth_residuals"), (0, 100)),
}
# Air wavelength, and the variance at the peak over that of the dark sky.
_ATOMS = {5577.3: 40, 5890.0: 4, 5895.9: 3, 6300.3: 14, 6363.8: 5, 8630.0: 3, 8645.0: 4, 8660.0: 3}
_HYDROXYL = {5890: 0.6, 6257: 2, 6499: 2, 6863: 7, 7276: 14, 7470: 3, 7750: 16, 7913: 18, 8344: 30, 8827: 35}
_HYDROXYL |= {9376: 50, 9790: 50, 10290: 60}  # the Q branches of the Meinel bands


@dataclass(frozen=True)
class Spectrograph:
    """The defaults are like a ten-hour field of MUSE. Zero or False switches a flaw off.

    Attributes
    ----------
    pixel : float
        In arcsec.
    start, step : float
        The first channel's wavelength and the step, in Å.
    vacuum : bool
        Whether those are vacuum wavelengths (WAVE) or in air (AWAV).
    seeing, seeing_slope, beta : float
        The Moffat's FWHM in arcsec at 7000 Å, the slope of its logarithm against that of the wavelength
        there (the FWHM is linear in wavelength), and its index.
    lsf : float
        The FWHM of an unresolved line, in Å.
    rms : float
        Of a voxel between the sky lines at 7000 Å, in 10⁻²⁰ erg/s/cm²/Å.
    sky_lines : float
        Scales the variance that the sky's lines and the ends of the band add.
    correlation : float
        Between next neighbours, on each axis.
    photon_noise : float
        The variance, over rms², that a unit of signal adds.
    variance_scale : float
        The cube's stated variance over the true one.
    edge : float
        Over this many pixels from the border, the exposure rises from a tenth to the whole.
    blanks : bool
        Blank a slanted border, and the first and last channels of some rows.
    stripes, smooth_residuals : float
        What sky subtraction leaves at the bright sky lines, over the noise there: offsets between the
        slices of the field, and patterns some arcseconds across.
    """

    pixel: float = 0.2
    start: float = 4750.0
    step: float = 1.25
    vacuum: bool = False
    seeing: float = 0.65
    seeing_slope: float = -0.3
    beta: float = 2.8
    lsf: float = 2.6
    rms: float = 0.7
    sky_lines: float = 1.0
    correlation: float = 0.15
    photon_noise: float = 0.02
    variance_scale: float = 1.0
    edge: float = 8.0
    blanks: bool = True
    stripes: float = 0.15
    smooth_residuals: float = 0.15

    def __post_init__(self) -> None:
        for name in self.names():
            value, (low, high) = getattr(self, name), _RANGES.get(name, (0, 1))
            if not isinstance(value, int | float | np.number) or not low <= value <= high:
                raise CubeflowError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
        if not 1 <= self.seeing / self.pixel <= 20:
            raise CubeflowError("the seeing must span 1 to 20 pixels")

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def wavelength(self, z: Any) -> Any:
        """In Å, as the axis has it."""
        return self.start + self.step * z

    def channel(self, vacuum_wavelength: Any) -> Any:
        """Where a line falls."""
        return (
            (vacuum_wavelength if self.vacuum else vacuum_to_air(vacuum_wavelength)) - self.start
        ) / self.step

    def vacuum_wavelength(self, z: Any) -> Any:
        """In Å."""
        return self.wavelength(z) if self.vacuum else air_to_vacuum(self.wavelength(z))

    def fwhm(self, z: Any) -> Any:
        """The seeing in pixels."""
        return self.seeing / self.pixel * (1 + self.seeing_slope * (self.wavelength(z) / PIVOT - 1))

    def header(self, shape: Triple) -> fits.Header:
        """The header of a cube of this (z, y, x) shape."""
        if self.wavelength(shape[0]) > 13000:
            raise CubeflowError(f"{shape[0]} channels of {self.step:g} Å run past 13,000 Å")
        header = fits.Header({"NAXIS": 3, "BUNIT": "10**(-20)*erg/s/cm**2/Angstrom", "RADESYS": "ICRS"})
        header.update(ORIGIN="cubeflow simulation", SPECSYS="BARYCENT")
        axes = (
            ("RA---TAN", "deg", 53.16, -self.pixel / 3600, shape[2] // 2 + 1),
            ("DEC--TAN", "deg", -27.78, self.pixel / 3600, shape[1] // 2 + 1),
            ("WAVE" if self.vacuum else "AWAV", "Angstrom", self.start, self.step, 1),
        )
        for n, values in enumerate(axes, 1):
            keys = (f"{key}{n}" for key in ("CTYPE", "CUNIT", "CRVAL", "CDELT", "CRPIX"))
            header.update(zip(keys, values, strict=True))
        slope = self.seeing * self.seeing_slope
        header.update(FSFMODE="MOFFAT1", FSF00BET=self.beta)
        header.update(FSF00FWA=self.seeing - slope, FSF00FWB=slope / PIVOT)
        return header

    def sky(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """The channel of each sky line, and its (line, channel) variance over that of the dark sky."""
        turns = np.arange(1, 6)  # the rotational levels, whose population falls at 200 K
        offsets = np.r_[0, 8e-4, 5.5e-3 * turns + 4e-4 * turns**2, 4e-3 * turns + 4e-4 * turns**2]
        offsets = np.r_[offsets, -4.8e-3 * turns[:3] + 5e-4 * turns[:3] ** 2]
        branch = turns * np.exp(-(turns**2) / 9)
        shares = np.r_[1, 0.4, 0.6 * branch, 0.2 * branch, 0.3 * branch[:3]]
        air = np.r_[list(_ATOMS), np.outer(list(_HYDROXYL), 1 + offsets).ravel()]
        peaks = np.r_[list(_ATOMS.values()), np.outer(list(_HYDROXYL.values()), shares).ravel()]
        centres = self.channel(air_to_vacuum(air))
        distance = (np.arange(channels) - centres[:, None]) / np.hypot(self.lsf / self.step / FWHM, 0.29)
        return centres, peaks[:, None] * np.exp(-0.5 * distance**2)

    def variance(self, channels: int) -> np.ndarray:
        """Of each channel, over rms², where the exposure is whole and there is no source."""
        lost = 1.2 * np.minimum((self.wavelength(np.arange(channels)) - PIVOT) ** 2 / 2300**2, 2)
        return 1 + self.sky_lines * (lost + self.sky(channels)[1].sum(0))

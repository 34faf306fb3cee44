"""A radio telescope and the flaws of its data."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from astropy.io import fits

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import beam_on_sky
from cubeflow.core.numerics.filters import gaussian_image
from cubeflow.core.quantities import C_KMS, HI_HZ
from cubeflow.radio.simulate.beams import beam_response, dirty_beam, noise_kernel, separable, with_uv_gaps
from cubeflow.radio.simulate.faults import Faults, log_uniform, random_faults
from cubeflow.radio.simulate.population import flux_of_mass, typical_size

_RANGES = {
    "rms": (0, np.inf),
    "beam": (1e-3, 1e4),
    "pixel": (1e-4, 1e4),
    "frequency": (1e8, HI_HZ),
    "axis_ratio": (1, 5),
    "noise_smoothing": (0.3, 2.5),
    "quiet_core": (-3, 1),
    "core_size": (1.2, 6),
    "noise_slope": (-2, 2),
    **dict.fromkeys(("rfi", "sidelobes", "common", "uv_gaps", "uncleaned"), (0, 1)),
    **dict.fromkeys(("continuum", "baselines", "stripes", "standing_waves", "fringes"), (0, 100)),
    **dict.fromkeys(("bursts", "unsubtracted"), (0, 1000)),
    **dict.fromkeys(("baseline_channels", "stripe_channels", "wave_channels"), (1, 1e9)),
    "scan_angle": (-360, 360),
}


@dataclass(frozen=True)
class Instrument(Faults):
    """The defaults are like a deep SKA-Mid survey, free of flaws.

    Attributes
    ----------
    rms : float
        In Jy/beam.
    beam, pixel : float
        In arcsec; `beam` is the geometric mean FWHM.
    axis_ratio, beam_pa : float
        The beam's major over minor axis, and its angle in degrees.
    frequency, channel : float
        The first channel's frequency and the step, in Hz.
    noise_smoothing : float
        The noise power follows the beam to this power: 1 for natural weighting, 2 after smoothing.
    quiet_core, core_size : float
        How far the noise amplitude drops on scales above `core_size` beams, as a dense array core
        makes it. Below zero, it rises.
    hanning : bool
        Smooth along the spectrum.
    noise_slope : float
        The change in log(rms) across the band.
    rfi : float
        The share of channels in bands of raised noise.
    continuum : float
        Residuals of continuum sources per thousand beams.
    common : float
        The amplitude, over the rms, of a pattern that all channels share.
    sidelobes : float
        The peak of rings around the beam, over the beam's.
    baselines, stripes : float
        Over the rms: a smooth spectrum for each beam, and one for each scan.
    baseline_channels, stripe_channels : float
        The length over which they change.
    scan_angle : float
        The direction of the scans, in degrees from +x toward +y.
    standing_waves, wave_channels : float
        The amplitude over the rms, and the period. The phase differs between scans.
    fringes : float
        The typical amplitude, over the rms, of plane waves across runs of channels.
    bursts : float
        Streaks of interference along the scans, per million beams × channels.
    unsubtracted : float
        The steady continuum of each source in `continuum`, over its residual.
    uv_gaps : float
        How unevenly the uv plane is covered, which gives the noise and the dirty beam far sidelobes.
    uncleaned : float
        The share of the emission that has the dirty beam in place of the Gaussian one.
    """

    rms: float = 30e-6
    beam: float = 7.0
    pixel: float = 2.8
    axis_ratio: float = 1.0
    beam_pa: float = 0.0
    frequency: float = 1100e6
    channel: float = 30e3
    noise_smoothing: float = 1.0
    quiet_core: float = 0.5
    core_size: float = 3.0
    hanning: bool = False
    noise_slope: float = 0.0
    rfi: float = 0.0
    continuum: float = 0.0
    common: float = 0.0
    sidelobes: float = 0.0

    def __post_init__(self) -> None:
        for name in self.names():
            if not isinstance(getattr(self, name), int | float | np.number):
                raise CubeflowError(f"{name} must be a number, not {getattr(self, name)!r}")
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise CubeflowError(f"{name} must be from {low:g} to {high:g}, not {getattr(self, name)}")
        if not 1.2 <= self.beam / self.pixel <= 20 or not self.channel:
            raise CubeflowError("the beam must span 1.2 to 20 pixels, and channel must not be zero")

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def random(cls, rng: np.random.Generator, channels: int, finest: float = 3.0) -> Self:
        """A telescope whose faintest galaxies are from unresolved to five beams across.

        `finest` is the narrowest channel to draw, in km/s.
        """

        def spread(low: float, high: float) -> float:
            return float(log_uniform(rng, low, high))

        def sometimes(chance: float, value: float) -> float:
            return value * (rng.random() < chance)

        kms = spread(finest, 45)
        redshift = spread(0.004, 0.6) if rng.random() < 0.5 else rng.uniform(0.02, 0.55)
        mass = 10 ** np.clip(9.9 + 1.1 * np.log10(redshift / 0.3) + rng.normal(0, 0.35), 7.3, 10.4)
        across = spread(0.25, 5) if rng.random() < 0.5 else spread(0.7, 3)
        beam, top = typical_size(mass, redshift) / across, HI_HZ / (1 + redshift)
        step = top * kms / C_KMS
        hanning = bool(rng.random() < 0.25)
        rms = flux_of_mass(mass, redshift) / _faintest(mass, redshift, beam, step, hanning)
        ratio, rising = 1 + sometimes(0.6, spread(0.05, 1.6)), rng.random() < 0.5
        return cls(
            rms=rms,
            beam=beam,
            pixel=beam / (rng.uniform(2.1, 3.6) * ratio**0.4),
            axis_ratio=ratio,
            beam_pa=rng.uniform(0, 180),
            frequency=top - rising * step * channels * (1 - 1e-9),
            channel=step if rising else -step,
            noise_smoothing=spread(0.5, 2.1),
            quiet_core=rng.uniform(0, 0.85) if rng.random() < 0.7 else rng.uniform(-0.8, 0.1),
            core_size=spread(1.6, 5),
            hanning=hanning,
            noise_slope=rng.normal(0, 0.15),
            rfi=sometimes(0.4, rng.uniform(0, 0.08)),
            continuum=sometimes(0.3, rng.uniform(0, 2)),
            common=sometimes(0.15, rng.uniform(0, 0.15)),
            sidelobes=sometimes(0.25, rng.uniform(0, 0.05)),
        )

    def with_faults(self, rng: np.random.Generator) -> Self:
        """This telescope with a survey's faults, drawn at random."""
        return replace(self, **random_faults(rng, C_KMS * abs(self.channel) / self.frequency))

    @property
    def flux_limit(self) -> float:
        """The flux in Jy Hz at which a typical galaxy in the first channel is just detected."""
        redshift = max(HI_HZ / self.frequency - 1, 0.002)
        return flux_limit(self.rms, self.beam, abs(self.channel), redshift, self.hanning)

    def header(self, shape: tuple[int, ...]) -> fits.Header:
        """The header of a cube of this (z, y, x) shape."""
        if not 0 < self.frequency + self.channel * shape[0] < 1.01 * HI_HZ:
            raise CubeflowError(f"{shape[0]} channels of {self.channel:g} Hz run past the frequencies of HI")
        header = fits.Header(
            {"NAXIS": 3, "BUNIT": "Jy/beam", "RESTFRQ": HI_HZ, "ORIGIN": "cubeflow simulation"}
        )
        header.update(zip(("BMAJ", "BMIN"), self._axes / 3600, strict=True))
        header.update(BPA=self.beam_pa, RADESYS="ICRS", SPECSYS="BARYCENT")
        axes = (
            ("RA---SIN", "deg", 150.0, -self.pixel / 3600, shape[2] // 2 + 1),
            ("DEC--SIN", "deg", -25.0, self.pixel / 3600, shape[1] // 2 + 1),
            ("FREQ", "Hz", self.frequency, self.channel, 1),
        )
        for n, values in enumerate(axes, 1):
            keys = (f"{key}{n}" for key in ("CTYPE", "CUNIT", "CRVAL", "CDELT", "CRPIX"))
            header.update(zip(keys, values, strict=True))
        return header

    @property
    def _axes(self) -> np.ndarray:
        return self.beam * self.axis_ratio ** np.array([0.5, -0.5])

    @property
    def covariance(self) -> np.ndarray:
        """The beam's, in pixels², axes (y, x)."""
        to_pixels = np.array([[0, 1], [-1, 0]]) / self.pixel
        major, minor = self._axes
        return to_pixels @ beam_on_sky(major, minor, self.beam_pa) @ to_pixels.T

    def noise_filter(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Separable terms that give white noise unit variance and this telescope's correlation."""
        kernel = self._noise_kernel(self.noise_smoothing, seed)
        return separable(kernel / np.linalg.norm(kernel))

    def dirty_beam(self, seed: int = 0) -> np.ndarray:
        """The image of a point source before cleaning, in the cube of this seed. Its peak is 1."""
        return dirty_beam(self._noise_kernel(1, seed))

    def response(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Separable terms of the beam and its sidelobes, less the blur of drawing onto pixels."""
        if not self.uncleaned:
            return beam_response(self.covariance, self.sidelobes)
        dirty = self.dirty_beam(seed)
        excess = self.uncleaned * (dirty - gaussian_image(self.covariance, len(dirty) // 2))
        return beam_response(self.covariance, self.sidelobes, excess)

    def _noise_kernel(self, smoothing: float, seed: int) -> np.ndarray:
        kernel = noise_kernel(self.covariance * smoothing, self.quiet_core, self.core_size)
        return with_uv_gaps(kernel, self.covariance, self.uv_gaps, seed)


def flux_limit(rms: float, beam: float, channel: float, redshift: float, hanning: bool) -> float:
    """The flux in Jy Hz at which a typical galaxy is just detected; units as in `Instrument`."""
    flux = 30 * rms * channel
    for _ in range(12):  # brighter galaxies are larger and wider, which raises the limit
        flux = rms * _faintest(flux / flux_of_mass(1, redshift), redshift, beam, channel, hanning)
    return float(flux)


def _faintest(mass: float, redshift: float, beam: float, channel: float, hanning: bool) -> float:
    """The flux over the rms at which a galaxy of this mass reaches about 5σ."""
    channels = max(260 * (mass / 10**9.5) ** 0.22 / (C_KMS * channel * (1 + redshift) / HI_HZ), 1)
    beams = 1 + 0.35 * (typical_size(mass, redshift) / beam) ** 2
    return 5.5 * channel * np.sqrt(channels * beams * (1 + 1.3 * hanning))

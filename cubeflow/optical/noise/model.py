"""What is known of an optical cube apart from its emission lines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import ndimage

from cubeflow.core.curves import line_spread
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.instruments import MUSE_LSF
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.core.seeing import Seeing

SEEING_PIXELS = (0.5, 25)
_MUSE_PIXEL, _MUSE_STEP = 0.2, 1.25
_LSF_PLANES = 2.2  # spectrographs sample their resolution about this finely
_FEWEST_PLANES = 16
_SQUARE = 0.01  # sides that agree to this share differ by rounding or by the projection


@dataclass(frozen=True)
class Sampling:
    """The sampling and the resolution of a cube, plane by plane.

    Attributes
    ----------
    wavelength, vacuum : (z,) array
        In Å: as the axis has it, and in vacuum.
    step : (z,) array
        Å from one plane to the next; negative if the axis descends.
    lsf : (z,) array
        The FWHM of an unresolved line, in Å.
    pixel : float
        In arcsec: the side of a square with a pixel's area. Sizes "in pixels" are in this unit.
    aspect : float
        A pixel's side along x over that along y.
    is_lsf_known : bool
        Otherwise `lsf` was guessed from the planes' spacing.
    """

    wavelength: np.ndarray
    vacuum: np.ndarray
    step: np.ndarray
    lsf: np.ndarray
    pixel: float
    aspect: float = 1.0
    is_lsf_known: bool = False

    @classmethod
    def of(cls, geometry: Geometry) -> Self:
        if not geometry.is_optical:
            raise CubeflowError("this needs an optical cube, whose spectral axis is a wavelength")
        if geometry.shape[0] < _FEWEST_PLANES:
            raise CubeflowError(f"telling lines from continuum takes {_FEWEST_PLANES} planes or more")
        z = np.arange(geometry.shape[0])
        wavelength, step = geometry.wavelength(z), geometry.wavelength(z + 0.5) - geometry.wavelength(z - 0.5)
        if not wavelength.min() > 100:
            raise CubeflowError(
                f"the wavelengths reach {wavelength.min():g} Å: check the axis, and override it with --card"
            )
        lsf = _line_spread(geometry, wavelength, abs(step))
        is_known, lsf = lsf is not None, _LSF_PLANES * abs(step) if lsf is None else lsf
        matrix = geometry.arcsec_per_pixel
        pixel = _MUSE_PIXEL if matrix is None else float(np.sqrt(abs(np.linalg.det(matrix))))
        aspect = 1.0 if matrix is None else float(np.divide(*np.linalg.norm(matrix, axis=0)))
        aspect = aspect if abs(aspect - 1) > _SQUARE else 1.0
        return cls(wavelength, geometry.vacuum_wavelength(z), step, lsf, pixel, aspect, is_known)

    @cached_property
    def sides(self) -> np.ndarray:
        """Of a pixel along (y, x), in units of `pixel`."""
        return self.aspect ** np.array([-0.5, 0.5])

    @cached_property
    def spots(self) -> np.ndarray:
        """The (y, x) offsets from a pixel's centre, in pixels, at which to average an image.

        The seeing includes the blur of a square pixel, and an oblong one is a row of such squares:
        n spots, d apart, add the missing variance d² (n² - 1) / 12 = (long² - short²) / 12.
        """
        count = int(np.ceil(self.sides.max() / self.sides.min() - _SQUARE / 2))
        apart = np.sqrt((1 - (self.sides.min() / self.sides) ** 2) / max(count**2 - 1, 1))
        return np.outer(np.arange(count) - (count - 1) / 2, apart)

    def squared_distances(self, y: Any, x: Any) -> np.ndarray:
        """In units of `pixel`, to the `spots` of the pixels at these offsets; the spots' axis is first."""
        height, width = self.sides
        return np.array([((y + j) * height) ** 2 + ((x + i) * width) ** 2 for j, i in self.spots])

    @cached_property
    def kms(self) -> np.ndarray:
        """The step in km/s, with its sign."""
        return C_KMS * self.step / self.wavelength

    @cached_property
    def usual_kms(self) -> float:
        """The median width of a plane in km/s."""
        return float(np.median(abs(self.kms)))

    @cached_property
    def usual_lsf_kms(self) -> float:
        return float(np.median(self.lsf_kms))

    @cached_property
    def _planes(self) -> np.ndarray:
        return np.arange(len(self.step), dtype=float)

    @cached_property
    def lsf_kms(self) -> np.ndarray:
        return C_KMS * self.lsf / self.wavelength

    def at(self, values: np.ndarray, z: Any) -> np.ndarray:
        """One of the arrays, between planes."""
        return np.interp(z, self._planes, values)

    def plane(self, vacuum: Any) -> np.ndarray:
        """Where vacuum wavelengths fall; NaN outside the band."""
        order = slice(None, None, 1 if self.step[0] > 0 else -1)
        return np.interp(vacuum, self.vacuum[order], self._planes[order], np.nan, np.nan)


def _line_spread(geometry: Geometry, wavelength: np.ndarray, step: np.ndarray) -> np.ndarray | None:
    """Cutouts of MUSE cubes often lose the instrument's name, but their planes tell it."""
    curve, binning = geometry.lsf, step / _MUSE_STEP
    in_band = wavelength.min() > 4500 and wavelength.max() < 9500
    if curve is None and in_band and np.allclose(binning, binning[0].round(), rtol=0.005):
        curve = line_spread(MUSE_LSF)
    if curve is None:
        return None
    # Planes that were binned beyond half of the line spread widen it, by the FWHM of a boxcar's variance.
    lsf = curve.at(wavelength)
    return np.sqrt(lsf**2 + FWHM**2 / 12 * np.maximum(step**2 - (lsf / 2) ** 2, 0))


@dataclass(frozen=True)
class Sky:
    """Sky residuals: for each patch, an offset in each plane, and spectra with a map of their amplitude."""

    patch: tuple[int, ...]  # (planes, rows, columns) of the cells in which they were measured
    offsets: np.ndarray  # (z, patch row, patch column)
    spectra: np.ndarray  # (term, z, patch row, patch column)
    maps: np.ndarray  # (segment, term, y, x)


@dataclass(frozen=True, repr=False)
class OpticalNoise:
    """What `measure_noise` gives for an optical cube.

    Attributes
    ----------
    shape : (z, y, x)
    sampling : Sampling
    sigma, field : (z,) and (y, x) arrays
        Their product is the typical noise of a voxel, in the cube's unit. `field` is NaN where all is blank.
    strength : (z,) array
        The variance that sky lines add, as a share of that between them.
    scale : (z,) array or None
        A voxel's noise over the root of the cube's variance; None if there is no variance.
    power, pivot : float
        That variance is (stated / pivot) ** power, where the data show that something else was stated.
    fill : float or None
        A value that stands for blank.
    spikes : (n, 3) array or None
        The (z, y, x) of the voxels that cosmic rays or defects have hit, in that order. They count as blank.
    sky : Sky or None
    continuum : (segment, y, x) array
        The mean continuum in equal segments of the band, without the lines.
    filled : (z,) array
        The share of each plane that is not blank.
    seeing : Seeing
    sharpest : float
        The share of that seeing which the true one may be; 1 unless it was guessed.
    correlation : (3, lag) array
        Of the noise along z, y and x, from a lag of 0.
    excess : (z,) array
        The scatter of a point source's filtered S/N, over what the correlations predict.
    patchiness : (y, x) array
        Likewise over the field, in blank sky.
    roughness : (y, x) array
        The scatter that absorption lines give a spectrum, as a share of its continuum.
    notes : tuple of str
        What was assumed.
    dead : (z,) array or None
        The planes in which the data fade to zero, as at the ends of a shifted band. They count as blank.
    """

    domain: ClassVar[str] = "optical"
    shape: tuple[int, ...]
    sampling: Sampling
    sigma: np.ndarray
    field: np.ndarray
    strength: np.ndarray
    scale: np.ndarray | None = None
    power: float = 1.0
    pivot: float = 1.0
    fill: float | None = None
    spikes: np.ndarray | None = None
    sky: Sky | None = None
    continuum: Any = None
    filled: Any = None
    seeing: Any = None
    sharpest: float = 1.0
    correlation: Any = None
    excess: Any = None
    patchiness: Any = None
    roughness: Any = None
    notes: tuple[str, ...] = ()
    dead: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<OpticalNoise: σ {np.median(self.sigma):.3g} in a cube of {self.shape}>"

    @cached_property
    def unit(self) -> float:
        """The median of `sigma`, in which spectra and cutouts are fitted."""
        return float(np.median(self.sigma))

    @property
    def segment(self) -> np.ndarray:
        """Where each plane lies among the segments of `continuum`."""
        assert self.sky is not None
        return np.clip((np.arange(self.shape[0]) + 0.5) / self.sky.patch[0] - 0.5, 0, len(self.continuum) - 1)

    @cached_property
    def segment_shares(self) -> np.ndarray:
        """The (segment, z) weights that interpolate between the segments."""
        return np.maximum(1 - abs(self.segment - np.arange(len(self.continuum))[:, None]), 0)

    @property
    def segment_middles(self) -> np.ndarray:
        """The plane in the middle of each segment of `continuum`."""
        return ((np.arange(len(self.continuum)) + 0.5) * self.shape[0] / len(self.continuum)).astype(int)

    @property
    def segment_weights(self) -> np.ndarray:
        """The inverse variance of each segment of `continuum`, where `field` is 1."""
        assert self.sky is not None
        weights = (self.filled > 0) / self.sigma**2
        return np.add.reduceat(weights, np.arange(0, self.shape[0], self.sky.patch[0]))

    @property
    def searched_voxels(self) -> float:
        """How many voxels are not blank."""
        return float(self.filled.sum() * self.field.size)

    @property
    def correlated_planes(self) -> float:
        """How many planes hold one independent sample of a smooth spectrum."""
        return max(float(2 * self.correlation[0].sum() - 1), 1)

    @property
    def white(self) -> np.ndarray:
        """The white-light image: the continuum's mean over the band, weighted by the inverse variance."""
        weights = self.segment_weights[:, None, None] * np.isfinite(self.continuum)
        with np.errstate(invalid="ignore"):
            return np.nansum(self.continuum * weights, 0) / weights.sum(0)

    @property
    def white_error(self) -> np.ndarray:
        """The noise of a pixel of `white`."""
        weights = np.tensordot(self.segment_weights, np.isfinite(self.continuum), 1)
        with np.errstate(divide="ignore"):
            return self.field * np.sqrt(self.correlated_planes / weights)

    def moffat(self, z: Any) -> tuple[np.ndarray, np.ndarray]:
        """The seeing's FWHM in pixels, and its β, at planes."""
        wavelength = self.sampling.at(self.sampling.wavelength, z)
        return self.seeing.fwhm(wavelength) / self.sampling.pixel, self.seeing.beta(wavelength)

    @cached_property
    def stretch(self) -> np.ndarray:
        """What turns an offset (y, x) into a length to compare with a source's size.

        It is the pixel's `sides`, less along a long side, which blurs both images and positions.
        """
        sides = self.sampling.sides
        return sides / np.sqrt(1 + (sides**2 - sides.min() ** 2) / self.moffat(self.shape[0] // 2)[0] ** 2)

    def distance(self, y: Any, x: Any) -> np.ndarray:
        """The length of offsets in pixels, after `stretch`."""
        return np.hypot(y * self.stretch[0], x * self.stretch[1])

    def variance_of_sum(self, weights: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """Of Σ weights × unit noise, where the last axes of `weights` are these axes of the cube."""
        smeared, last = np.asarray(weights, float), tuple(range(-len(axes), 0))
        for axis, own in zip(axes, last, strict=True):
            lags = self.correlation[axis]
            smeared = ndimage.correlate1d(smeared, np.concatenate([lags[:0:-1], lags]), own, mode="constant")
        return (smeared * weights).sum(last)


def check_seeing(seeing: Seeing, sampling: Sampling) -> None:
    """Refuse a seeing that no cube can have."""
    fwhm, beta = seeing.fwhm(sampling.wavelength), seeing.beta(sampling.wavelength)
    pixels = fwhm / sampling.pixel
    if not (pixels.min() >= SEEING_PIXELS[0] and pixels.max() <= SEEING_PIXELS[1] and beta.min() > 1):
        raise CubeflowError(
            f"the seeing is {pixels.min():.3g} to {pixels.max():.3g} pixels wide with β {beta.min():.3g}; "
            f"it must be {SEEING_PIXELS[0]} to {SEEING_PIXELS[1]}, with β above 1: give --seeing, in arcsec"
        )

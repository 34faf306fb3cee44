"""The noise model."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.smoothing import sample_grid
from cubeflow.radio.baseline.continuum_fit import knot_basis, pixels_inside, subtract_baselines
from cubeflow.radio.noise.block_statistics import scale_block


@dataclass(frozen=True)
class Continuum:
    """The pixels whose spectra hold continuum, in row order, with a baseline for each."""

    y: np.ndarray
    x: np.ndarray
    levels: np.ndarray  # (pixel, knot), joined by straight lines
    inflation: np.ndarray  # multiplies the pixel's noise, to cover what the baseline leaves
    knots: np.ndarray  # channels

    @classmethod
    def none(cls) -> "Continuum":
        return cls(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 1)), np.zeros(0), np.zeros(1))

    def __len__(self) -> int:
        return len(self.y)

    def inside(self, origin: tuple[int, ...], shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The (entries, rows, columns) of the pixels in a block."""
        return pixels_inside(self.y, self.x, int(origin[1]), int(origin[2]), int(shape[1]), int(shape[2]))

    def subtract(self, block: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
        """Take the baselines from a block, in place. Flagged zeros stay zero."""
        entries, y, x = self.inside(origin, block.shape)
        if len(entries):
            basis = knot_basis(origin[0] + np.arange(len(block)), self.knots)
            subtract_baselines(block, y, x, basis @ self.levels[entries].T)
        return block


@dataclass(frozen=True, eq=False, repr=False)
class Noise:
    """A cube's noise: σ(z, y, x) = channel(z) × field(z, y, x) × relative(z, y, x), and its correlations.

    Attributes
    ----------
    shape : (z, y, x)
        Of the cube.
    channel : (z,) array
        The typical σ of each channel in the cube's unit; NaN where the channel is blank or zeroed.
    field : (section, y, x) array
        The relative σ on a coarse grid, whose cells span `cell` voxels; NaN if dead.
    continuum : Continuum
    sky_correlation : (2r + 1, 2r + 1) array
        By lag in pixels, 1 at the centre.
    spectral_correlation : (lags,) array
        By lag in channels, from 1 at lag 0. The last value holds for every longer lag.
    beam_covariance : (2, 2) array
        The beam in pixels², axes (y, x): the header's, or else estimated from the noise.
    relative : DataArray or None
        The lazy pattern that a weights or gain cube implies.
    offset : float
        The zero level, if it is significantly not zero.
    ripple : (z,) array or None
        What a drift, steps or standing waves add to `offset` in each channel.
    spikes : (n, 3) array
        Sorted (z, y, x) of single bad voxels.
    quantised : bool
        Whether the cube was stored as integers, so that a zero is data and not a flag.
    fill : float or None
        A value that stands for a blank, though the header does not say so.
    """

    domain: ClassVar[str] = "radio"
    shape: tuple[int, ...]
    channel: np.ndarray
    field: np.ndarray = dataclasses.field(default_factory=lambda: np.ones((1, 1, 1)))
    cell: tuple[int, ...] = (2**31,) * 3
    continuum: Continuum = dataclasses.field(default_factory=Continuum.none)
    sky_correlation: np.ndarray = dataclasses.field(default_factory=lambda: np.ones((1, 1)))
    spectral_correlation: np.ndarray = dataclasses.field(default_factory=lambda: np.array([1.0, 0.0]))
    beam_covariance: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(2))
    relative: xr.DataArray | None = None
    offset: float = 0.0
    spikes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3), int))
    quantised: bool = False
    fill: float | None = None
    ripple: np.ndarray | None = None

    def __repr__(self) -> str:
        low, typical, high = np.nanpercentile(self.channel, [0, 50, 100])
        return (
            f"<Noise: σ {typical:.3g} (channels {low:.3g} to {high:.3g}, "
            f"{np.isnan(self.channel).sum()} flagged), "
            f"field {np.nanmin(self.field):.2f} to {np.nanmax(self.field):.2f}, "
            f"beam {self.beam_pixels:.1f} pixels, "
            f"continuum in {len(self.continuum)} pixels>"
        )

    @property
    def beam_pixels(self) -> float:
        """The beam's geometric mean FWHM."""
        return beam_pixels(self.beam_covariance)

    @cached_property
    def zero_level(self) -> np.ndarray:
        """Of each channel, in the cube's unit."""
        return np.full(self.shape[0], float(self.offset)) + (0 if self.ripple is None else self.ripple)

    @cached_property
    def _channel_gains(self) -> np.ndarray:
        return (1 / self.channel).astype("float32")

    @cached_property
    def _field_gains(self) -> np.ndarray:
        return (1 / self.field).astype("float32")

    def clean(self, block: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
        """Blank the spikes, and take the offset and the continuum from a block, in place."""
        if self.fill is not None:
            block[block == np.float32(self.fill)] = np.nan
        if self.quantised:
            block[block == 0] = 1e-30
        if (level := self.zero_level[origin[0] : origin[0] + len(block)]).any():
            np.subtract(block, level.astype("float32")[:, None, None], out=block, where=block != 0)
        if len(self.spikes):
            spikes = (
                self.spikes[slice(*np.searchsorted(self.spikes[:, 0], [origin[0], origin[0] + len(block)]))]
                - origin
            )
            block[*spikes[((spikes >= 0) & (spikes < block.shape)).all(1)].T] = np.nan
        return self.continuum.subtract(block, origin)

    def divide(self, block: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
        """Divide a float32 block by σ in place, leaving out `relative`. Flagged voxels become NaN."""
        origin, cell = tuple(map(int, origin)), tuple(map(int, self.cell))
        entries, y, x = self.continuum.inside(origin, block.shape)
        start, stop = origin[0], origin[0] + len(block)
        for section in range(start // self.cell[0], -(-stop // self.cell[0])):
            gains = sample_grid(self._field_gains[section], origin, block.shape, cell)
            gains[y, x] /= self.continuum.inflation[entries]
            first, last = max(start, section * self.cell[0]), min(stop, (section + 1) * self.cell[0])
            scale_block(block[first - start : last - start], self._channel_gains[first:last], gains)
        return block


def require_radio(cube: Any, noise: Noise) -> None:
    """Refuse what a radio stage cannot use: an optical cube, or any noise model but this cube's."""
    if (geometry := Geometry.of(cube)).is_optical:
        raise CubeflowError("this stage is for radio cubes: use find_lines on an optical one")
    if not isinstance(noise, Noise):
        raise CubeflowError(f"a radio cube needs the Noise of measure_noise, not {type(noise).__name__}")
    if geometry.shape != noise.shape:
        raise CubeflowError(
            f"the noise was measured on shape {noise.shape}, and the cube has {geometry.shape}"
        )


def beam_pixels(covariance: np.ndarray) -> float:
    """The geometric mean FWHM of a Gaussian."""
    return float(FWHM * np.linalg.det(covariance) ** 0.25)

"""The noise model."""

import dataclasses
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.smoothing import sample_grid
from cubeflow.radio.background.model import Continuum, Spots, Waves
from cubeflow.radio.noise.block_statistics import scale_block

_PARTS = ("sources", "bursts", "baselines", "stripes")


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
        The pixels of continuum sources, whose noise is raised by the error of their baselines.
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
    sources, bursts : Spots
        The continuum sources, and the bursts of interference and shadows of sources along scans.
    baselines, stripes : Waves
        What covers the field: smooth along the band, and within a few channels.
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
    sources: Spots = dataclasses.field(default_factory=Spots)
    bursts: Spots = dataclasses.field(default_factory=Spots)
    baselines: Waves = dataclasses.field(default_factory=Waves)
    stripes: Waves = dataclasses.field(default_factory=Waves)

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
        """Blank the spikes, and take the background from a block, in place."""
        if self.fill is not None:
            block[block == np.float32(self.fill)] = np.nan
        if self.quantised:
            block[block == 0] = 1e-30
        if len(self.spikes):
            spikes = (
                self.spikes[slice(*np.searchsorted(self.spikes[:, 0], [origin[0], origin[0] + len(block)]))]
                - origin
            )
            block[*spikes[((spikes >= 0) & (spikes < block.shape)).all(1)].T] = np.nan
        return self._subtract(block, origin)

    def _subtract(self, block: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
        if (level := self.zero_level[origin[0] : origin[0] + len(block)]).any():
            np.subtract(block, level.astype("float32")[:, None, None], out=block, where=block != 0)
        for name in ("continuum", *_PARTS):
            getattr(self, name).subtract(block, origin)
        return block

    def background(self, box: Box) -> np.ndarray:
        """What `clean` takes from a box of voxels, in the cube's unit, leaving out `relative`."""
        tiny = np.finfo("float32").tiny  # since zeros count as flagged
        return tiny - self._subtract(np.full(box.shape, tiny), box.start)

    def with_background(self, factor: float) -> Self:
        """The same noise with a multiple of its background: 0 for none, and -1 for the negated cube."""
        return replace(
            self,
            offset=factor * self.offset,
            ripple=None if self.ripple is None else factor * self.ripple,
            continuum=replace(self.continuum, levels=factor * self.continuum.levels),
            **{name: getattr(self, name).times(factor) for name in _PARTS},
        )

    @property
    def has_wide_background(self) -> bool:
        """Whether any is subtracted beyond the pixels of continuum sources."""
        return bool(self.zero_level.any() or len(self.baselines) or len(self.stripes) or len(self.bursts))

    @property
    def notes(self) -> list[str]:
        """What the background holds, in a few words for each part."""
        level = self.zero_level / np.nanmedian(self.channel)
        parts = {
            f"a zero level of {level.min():.2g} to {level.max():.2g}σ": level.any(),
            f"continuum in {len(self.continuum)} pixels": len(self.continuum),
            f"baselines across the field in {self.baselines.channels} channels": len(self.baselines),
            f"stripes or fringes in {self.stripes.channels} channels": len(self.stripes),
            f"{len(self.bursts)} bursts or shadows along scans": len(self.bursts),
            f"{len(self.spikes)} bad voxels": len(self.spikes),
        }
        return [text for text, is_there in parts.items() if is_there]

    def divide(self, block: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
        """Divide a float32 block by σ in place, leaving out `relative`. Flagged voxels become NaN."""
        (start, top, left), planes = map(int, origin), int(self.cell[0])
        stop = start + len(block)
        for section in range(start // planes, -(-stop // planes)):
            gains = _pixel_gains(self, section, (0, top, left), (1, *block.shape[1:]))
            first, last = max(start, section * planes), min(stop, (section + 1) * planes)
            scale_block(block[first - start : last - start], self._channel_gains[first:last], gains)
        return block


@lru_cache(maxsize=8)  # the slabs of a tile share these
def _pixel_gains(noise: Noise, section: int, origin: Triple, shape: Triple) -> np.ndarray:
    """The factor of 1 / σ that varies over the sky."""
    gains = sample_grid(noise._field_gains[section], origin, shape, tuple(map(int, noise.cell)))
    entries, y, x = noise.continuum.inside(origin, shape)
    gains[y, x] /= noise.continuum.inflation[entries]
    return gains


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

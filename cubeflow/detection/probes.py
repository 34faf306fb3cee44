"""Simulated sources that are added to an observed cube. Each domain has its own kind, in `probes.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import ReadBox, Voxels

Light = Callable[[Box], Iterator[tuple[Box, np.ndarray]]]  # the lit parts of a box, and what each gains
Sources = Sequence[Mapping[str, Any]]
Range = tuple[float, float] | None
_WIDEST_KMS = 3000


class Ranges(NamedTuple):
    """The (low, high) between which each property is drawn, or None for the domain's default."""

    flux: Range
    width: Range  # km/s
    size: Range  # arcsec

    def check(self, largest_arcsec: float) -> None:
        """Refuse sources too wide or too large to draw."""
        for name, ends, most in (("width", self.width, _WIDEST_KMS), ("size", self.size, largest_arcsec)):
            if ends and ends[1] > most:
                raise CubeflowError(f"{name}_range must end below {most:.4g}")


class Depth(NamedTuple):
    """The error of a typical line's flux is `by_plane` times `by_pixel`. Either is NaN without data."""

    wavelength: np.ndarray  # of each plane, in Å
    by_plane: np.ndarray
    covered: np.ndarray  # the share of the field that has data in each plane
    by_pixel: np.ndarray  # with a median of 1
    pixel_area: float  # in arcsec²


class Probes(ABC):
    """Random sources at given places, and how a search's result lists them. A `run` is such a `Result`."""

    flux_unit: ClassVar[u.UnitBase]
    truth: Table  # with `x y z flux width size`
    extent: np.ndarray  # (source, 3): how far its light and its mask may spread along (z, y, x)
    # A detection this close to a source, in the spectrum and on the sky, is that source.
    reach_channels: np.ndarray
    reach_pixels: np.ndarray

    @abstractmethod
    def __init__(
        self, run: Any, places: np.ndarray, ranges: Ranges, population: Any, rng: np.random.Generator
    ) -> None:
        """Draw a source for each (z, y, x)."""

    @abstractmethod
    def light(self, rows: np.ndarray) -> Light:
        """The light of some of the sources."""

    @staticmethod
    @abstractmethod
    def light_of(geometry: Geometry, sources: Sources, seed: int, population: Any) -> tuple[Light, Table]:
        """The light and the truth of sources that a user describes, as for `add_sources`."""

    @staticmethod
    @abstractmethod
    def check(geometry: Geometry, ranges: Ranges, population: Any) -> None:
        """Refuse now what would fail after the first search."""

    @staticmethod
    def depth(run: Any) -> Depth | None:
        """The noise of a line by wavelength and place, if this kind of cube has a selection function."""
        return None

    @staticmethod
    @abstractmethod
    def detections(run: Any) -> Table:
        """What a search found, with `x y z reliability flux width size`."""

    @staticmethod
    @abstractmethod
    def taken(run: Any, cut: float, places: np.ndarray) -> np.ndarray:
        """Whether each (z, y, x) lies on a detection that is at least this reliable."""


def log_uniform(ends: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    """One value in each of `count` equal steps, shuffled."""
    return ends[0] * (ends[1] / ends[0]) ** ((rng.permutation(count) + rng.random(count)) / count)


def values_at(cube: xr.DataArray, places: np.ndarray) -> np.ndarray:
    """The values of the voxels that hold these (z, y, x)."""
    boxes = [Box.of(voxel, voxel + 1) for voxel in np.floor(places + 0.5)]
    return np.array(Voxels.of(cube.data).map("places", _value, boxes))


def _value(read: ReadBox, box: Box, _: None) -> float:
    return float(read(box).item())

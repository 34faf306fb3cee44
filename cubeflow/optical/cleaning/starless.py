"""The stars and quasars that the cleaning subtracts, once `without_stars` has measured them."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.polynomial import legendre

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.paint import add_products
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.optical.noise.model import OpticalNoise


def band_terms(planes: Any, band: int, count: int) -> np.ndarray:
    """The first `count` Legendre polynomials over a band of so many planes, as (term, plane)."""
    return legendre.legvander(2 * np.asarray(planes) / band - 1, count - 1).T


@dataclass(frozen=True)
class Star:
    """A point source: one spectrum, and an image that changes slowly with wavelength."""

    corner: tuple[int, ...]  # (y, x) of the images
    images: np.ndarray  # (term, y, x): the factors of `band_terms`
    reading: np.ndarray  # (y, x): the weights with which the spectrum was read at its core
    continuum: np.ndarray  # (z,)
    features: np.ndarray  # (z,): the rest of the spectrum; zero around the lines that it keeps

    @property
    def sky(self) -> tuple[slice, ...]:
        """The rows and columns of the images."""
        return tuple(slice(at, at + n) for at, n in zip(self.corner, self.reading.shape, strict=True))

    def covers(self, y: float, x: float) -> bool:
        """Whether a place lies in its core."""
        at = np.round([y, x]).astype(int) - self.corner
        return bool(((at >= 0) & (at < self.reading.shape)).all() and self.reading[*at] > 0)

    @cached_property
    def _negated(self) -> np.ndarray:
        """The factor on each image that removes it, as (term, z)."""
        terms = band_terms(np.arange(len(self.features)), len(self.features), len(self.images))
        return (-(self.continuum + self.features) * terms).astype("float32", order="C")

    def subtract(self, block: np.ndarray, origin: Triple, times: int = 1) -> None:
        """Take it from a block so many times, in place."""
        corner = (0, self.corner[0] - origin[1], self.corner[1] - origin[2])
        add_products(block, corner, times * self._negated[:, origin[0] : origin[0] + len(block)], self.images)

    def spared(self, image: np.ndarray, corner: tuple[int, ...]) -> np.ndarray:
        """What is left of a neighbour's image, whose light in the core passes for the star's."""
        low, ends = np.maximum(corner, self.corner), np.add(self.corner, self.reading.shape)
        high = np.maximum(np.minimum(np.add(corner, image.shape), ends), low)
        theirs, ours = (tuple(map(slice, low - at, high - at)) for at in (corner, self.corner))
        image = image.copy()
        image[theirs] -= (image[theirs] * self.reading[ours]).sum() * self.images[0][ours]
        return image


@dataclass(frozen=True, repr=False)
class StarlessNoise(OpticalNoise):
    """The noise of a cube from which these `stars` are subtracted too. It is not stored."""

    stars: tuple[Star, ...] = ()

    @classmethod
    def of(cls, noise: OpticalNoise, stars: tuple[Star, ...], **changes: Any) -> Self:
        known = {field.name: getattr(noise, field.name) for field in fields(OpticalNoise)}
        return cls(**known | changes, stars=stars)

    @cached_property
    def spans(self) -> np.ndarray:
        """The start and the stop of each star's rows and columns."""
        return np.reshape([[(cut.start, cut.stop) for cut in star.sky] for star in self.stars], (-1, 2, 2))


def stars_in(noise: OpticalNoise, box: Box) -> list[Star]:
    """The stars to subtract from a box."""
    if not isinstance(noise, StarlessNoise):
        return []
    near = (noise.spans[..., 0] < box.stop[1:]) & (noise.spans[..., 1] > box.start[1:])
    return [noise.stars[at] for at in np.flatnonzero(near.all(1))]


@dataclass(eq=False)
class Starless(BlockReader):
    """A cube less its stars. They go before the continuum, which is no linear function of a spectrum."""

    data: BlockReader
    noise: StarlessNoise

    def __post_init__(self) -> None:
        self.shape = self.data.shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self.data.read(box, chunks).astype(self.dtype, copy=False)
        for star in (stars := stars_in(self.noise, box)):
            sky = zip(star.sky, box.start[1:], strict=True)
            part = block[:, *(slice(max(cut.start - at, 0), cut.stop - at) for cut, at in sky)]
            part[part == 0] = np.nan  # a zero is a blank
        for star in stars:
            star.subtract(block, box.start)
        return block

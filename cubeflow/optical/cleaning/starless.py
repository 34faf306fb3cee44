"""The stars whose spectral features the cleaning subtracts, once `without_stars` has measured them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.paint import add_products
from cubeflow.optical.noise.model import OpticalNoise


@dataclass(frozen=True)
class Star:
    """What the continuum leaves of a star's spectrum, and the star's image."""

    corner: tuple[int, ...]  # (y, x)
    images: np.ndarray  # (segment, y, x)
    core: np.ndarray  # (y, x): the pixels in which the features were read
    features: np.ndarray  # (z,); zero around the star's own lines
    core_scatter: float  # that its absorption lines give its core, in units of the noise

    @property
    def sky(self) -> tuple[slice, ...]:
        """The rows and columns of the images."""
        return tuple(slice(at, at + n) for at, n in zip(self.corner, self.core.shape, strict=True))

    def covers(self, y: float, x: float) -> bool:
        """Whether a place lies in its core."""
        at = np.round([y, x]).astype(int) - self.corner
        return bool(((at >= 0) & (at < self.core.shape)).all() and self.core[*at])

    def subtract(self, noise: OpticalNoise, block: np.ndarray, origin: Triple) -> None:
        """Take the features from a block, in place."""
        planes = slice(origin[0], origin[0] + len(block))
        shares = noise.segment_shares[:, planes]
        used = np.flatnonzero(shares.any(1))
        corner = (0, self.corner[0] - origin[1], self.corner[1] - origin[2])
        add_products(
            block, corner, (-self.features[planes] * shares[used]).astype("float32"), self.images[used]
        )

    def spared(self, image: np.ndarray, corner: tuple[int, ...]) -> np.ndarray:
        """What is left of a neighbour's image, whose light in the core passes for the star's."""
        low = np.maximum(corner, self.corner)
        high = np.maximum(np.minimum(np.add(corner, image.shape), np.add(self.corner, self.core.shape)), low)
        theirs, ours = (tuple(map(slice, low - at, high - at)) for at in (corner, self.corner))
        light, image = self.images[len(self.images) // 2], image.copy()
        share = (image[theirs] * (light * self.core)[ours]).sum() / (light[self.core] ** 2).sum()
        image[theirs] -= share * light[ours]
        return image


@dataclass(frozen=True, repr=False)
class StarlessNoise(OpticalNoise):
    """The noise of a cube from which the features of these `stars` are subtracted too. It is not stored."""

    stars: tuple[Star, ...] = ()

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

"""Where sources are, and how their light lies on the cube's pixels."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cubeflow.core.errors import CubeflowError
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.psf.moffat import galaxy_profile
from cubeflow.optical.psf.stamps import draw

FWHM_PER_RADIUS = 1.45  # of a galaxy, as it adds to the seeing in quadrature

LEVEL = "level"  # in place of a `Light`, for a background


class Light(NamedTuple):
    """A source as a sharper image shows it, in cells of which `fine` span one of the cube's pixels."""

    shares: np.ndarray  # of its flux
    corner: np.ndarray  # the (y, x) of the first cell's centre, in the cube's pixels
    fine: int
    blur: float  # the FWHM in pixels that the image and the cells have already given it


@dataclass(frozen=True)
class Sites:
    """Each array has a row for each source, and pairs are (y, x). Lengths are in pixels."""

    centre: np.ndarray
    size: np.ndarray  # FWHM with the seeing
    radius: np.ndarray  # half-light, without it
    stamp: np.ndarray  # (source, start or stop, y or x): the pixels that give its spectrum
    planes: np.ndarray  # the first and the last in which it may blend with others
    light: np.ndarray  # a `Light` or `LEVEL`, or None for a round source

    @classmethod
    def of(cls, noise: OpticalNoise, positions: Any) -> Self:
        """From a table or a dict with `x y`, and perhaps `size`, `planes` and `light`."""
        given = {name: positions[name] for name in positions.keys()}  # noqa: SIM118
        if not {"x", "y"} <= set(given):
            raise CubeflowError(
                "positions need x and y, in pixels: cube.cubeflow.wcs converts sky coordinates"
            )
        axes: Any = [np.asarray(np.ma.filled(np.ma.asarray(given[axis], float), np.nan)) for axis in "yx"]
        centre, (planes, *field) = np.column_stack(axes), noise.shape
        if not (abs(2 * centre + 1 - field) <= field).all():
            raise CubeflowError(f"positions must lie in the field, of {field[1]} x {field[0]} pixels")
        seeing, count = float(noise.moffat(planes // 2)[0]), len(centre)
        size = np.nan_to_num(np.broadcast_to(np.asarray(given.get("size", 0), float), count))
        size = size.clip(seeing, EXTRACTION.widest * seeing)
        reach = np.ceil(EXTRACTION.reach * size[:, None] / noise.stretch)
        stamp = np.stack([centre.round() - reach, centre.round() + reach + 1], 1).clip(0, field).astype(int)
        spans = np.broadcast_to(given.get("planes", (0, planes)), (count, 2))
        light = np.fromiter(given.get("light", [None] * count), object, count)
        return cls(centre, size, half_light_radius(size, seeing), stamp, spans, light)

    def __len__(self) -> int:
        return len(self.size)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items()})

    def image(self, at: int, sampling: Sampling, fwhm: float, beta: float, stamp: np.ndarray) -> np.ndarray:
        """The share of a source's flux in each pixel of a stamp, through a Moffat."""
        corner, shape, light = stamp[0], stamp[1] - stamp[0], self.light[at]
        if light is None:
            profile = galaxy_profile(fwhm, beta, self.radius[at])
            return draw(*profile, sampling.sides, sampling.spots, *(self.centre[at] - corner), *shape)
        if isinstance(light, str):
            return np.full(shape, 1 / self.size[at] ** 2)
        from scipy import signal  # slow to import

        cells, fine = np.array(light.shares.shape), light.fine
        point = galaxy_profile(np.sqrt(max(fwhm**2 - light.blur**2, fwhm**2 / 4)), beta, 0)
        # The kernel holds every offset from a cell to a pixel of the stamp.
        middle, size = (light.corner - corner) * fine + cells - 1, (shape - 1) * fine + cells
        kernel = draw(*point, sampling.sides / fine, sampling.spots * fine, *middle, *size)
        return signal.fftconvolve(kernel, light.shares, "valid")[::fine, ::fine].clip(0)


def half_light_radius(size: Any, seeing: Any) -> Any:
    """Of a galaxy that the seeing widens to a FWHM of `size`."""
    return np.sqrt(np.maximum(size**2 - seeing**2, 0)) / FWHM_PER_RADIUS

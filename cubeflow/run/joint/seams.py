"""Seams: small cubes across the edges that cut a source, or that part two spectral windows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.sky_columns import pixels_to_sky, sky_to_pixels
from cubeflow.engine.graph import Voxels
from cubeflow.radio.matched.widths import widest_line_kms
from cubeflow.run.joint.pasting import Nearest, Pasted, channels_in, extended

# Around a source, so that a seam has enough empty sky and band to show its noise and its baselines.
_BEAMS, _CHANNELS = 12, 64
_BESIDE = 2  # voxels beyond a mask, within which another cube continues it
_WIDEST_GAP_KMS = 300  # between two windows; a line that spans more has lost too much to be measured


@dataclass(frozen=True)
class Seam:
    """A box on the grid of the cube `base`, filled from other cubes where that has no data."""

    base: str
    others: tuple[str, ...]
    box: Box
    cube: xr.DataArray
    junction: float | None = None  # between two windows: the seam's channel at which the base ends


class Survey:
    """The radio cubes of a joint catalogue, by name."""

    def __init__(self, cubes: Mapping[str, xr.DataArray]) -> None:
        self.cubes, self.geometries = cubes, {name: Geometry.of(cube) for name, cube in cubes.items()}

    @cached_property
    def _circles(self) -> tuple[np.ndarray, np.ndarray]:
        """Around the fields, as `_circle` gives them."""
        centres, radii = zip(*map(_circle, self.geometries.values()), strict=True)
        return np.array(centres), np.array(radii)

    def between_windows(self) -> Iterator[Seam]:
        """One for each pair on one field whose bands meet, but share less than the widest line.

        It spans the field, since a faint line may be found in neither half.
        """
        names, (centres, radii) = list(self.cubes), self._circles
        for at, (base, grid) in enumerate(self.geometries.items()):
            kms = grid.typical_channel_kms
            line, edge = widest_line_kms(grid) / kms, -0.5 if grid.channel_kms(0) > 0 else grid.shape[0] - 0.5
            outward = -1 if edge < 0 else 1  # towards higher frequencies, so that each pair is met once
            for near in np.flatnonzero(np.linalg.norm(centres - centres[at], axis=1) < radii[at] / 2):
                other = self.geometries[names[near]]
                ends = channels_in(grid, other, np.array([-0.5, other.shape[0] - 0.5]))
                nearer, further = np.sort(outward * (ends - edge))
                if -line < nearer < _WIDEST_GAP_KMS / kms and further > 1 and nearer > -grid.shape[0]:
                    reach = max(1.5 * line, _CHANNELS)
                    box = Box.whole(grid.shape).planes(round(edge - reach), round(edge + reach))
                    if seam := self._seam(base, box, [names[near]]):
                        yield Seam(seam.base, seam.others, seam.box, seam.cube, edge - seam.box.start[0])

    def neighbours(self, base: str, corners: np.ndarray) -> list[list[str]]:
        """For the bounds (n, 2, 3) of each mask in a cube, the other fields that it may reach."""
        grid, (centres, radii), names = self.geometries[base], self._circles, list(self.cubes)
        own, found = names.index(base), [list[str]() for _ in corners]
        _, y, x = corners.mean(1).T - 0.5
        places, pixels = (
            pixels_to_sky(grid, x, y),
            np.hypot(*np.diff(corners, axis=1)[:, 0, 1:].T) / 2 + _BESIDE,
        )
        for at in np.flatnonzero(np.linalg.norm(centres - centres[own], axis=1) < radii + radii[own]):
            other = self.geometries[names[at]]
            reach = pixels * _pixel_arcsec(grid) / _pixel_arcsec(other)
            half = np.array(other.shape[:0:-1])[:, None] / 2
            is_near = (abs(np.array(sky_to_pixels(other, places)) + 0.5 - half) < half + reach).all(0)
            for row in np.flatnonzero(is_near & (at != own)):
                found[row].append(names[at])
        return found

    def around(self, base: str, source: Box, near: list[str]) -> Seam | None:
        """For a mask's bounds in a cube. None unless a neighbour has data beside it that this one lacks."""
        grid = self.geometries[base]
        if not near or (beside := self._seam(base, source.grow((_BESIDE,) * 3), near)) is None:
            return None
        own = _voxels(self.cubes[base], beside.box.clip(Box.whole(grid.shape)))
        if _voxels(beside.cube, Box.whole(beside.cube.shape)) <= own:
            return None
        beam = 4 if grid.beam_covariance is None else FWHM * np.sqrt(grid.beam_covariance.max())
        box = source.grow(np.maximum(source.shape, [_CHANNELS, _BEAMS * beam, _BEAMS * beam]).tolist())
        return self._seam(base, box, self.neighbours(base, np.array([box]))[0])

    def _seam(self, base: str, box: Box, near: list[str]) -> Seam | None:
        grid, voxels = (
            self.geometries[base],
            {name: Voxels.of(self.cubes[name].data) for name in (base, *near)},
        )
        found = {name: Nearest.of(voxels[name].reader, self.geometries[name], grid, box) for name in near}
        if not (others := {name: reader for name, reader in found.items() if reader is not None}):
            return None
        covered = [Box.of(*np.add(each.covered, box.start)) for each in others.values()]
        bounds = reduce(Box.union, covered, box.clip(Box.whole(grid.shape)))
        starts = [np.negative(bounds.start), *[np.subtract(box.start, bounds.start)] * len(others)]
        pasted = Pasted(
            [voxels[base].reader, *others.values()], [tuple(each.tolist()) for each in starts], bounds.shape
        )
        beams = None
        if grid.beams is not None and np.ptp(grid.beams, axis=0).any():
            beams = grid.beams[np.arange(bounds.start[0], bounds.stop[0]).clip(0, grid.shape[0] - 1)]
        cube = extended(self.cubes[base], bounds, voxels[base].then(pasted, *voxels.values()), beams)
        return Seam(base, tuple(others), bounds, cube)


def _circle(geometry: Geometry) -> tuple[np.ndarray, float]:
    """The centre of a field as a unit vector, and the chord from there to its furthest corner."""
    x, y = np.multiply([[0.5, 0, 0, 1, 1], [0.5, 0, 1, 0, 1]], np.array(geometry.shape[:0:-1])[:, None]) - 0.5
    points = pixels_to_sky(geometry, x, y).cartesian.xyz.value.T
    return points[0], float(np.nan_to_num(np.linalg.norm(points - points[0], axis=1).max(), nan=2))


def _pixel_arcsec(geometry: Geometry) -> float:
    return float(np.linalg.norm(geometry.arcsec_per_pixel, 2))  # type: ignore[arg-type]


def _voxels(cube: xr.DataArray, box: Box) -> int:
    """In a box, that are not blank."""
    return int(Voxels.of(cube.data).map("edge", lambda read, part, _: (abs(read(part)) > 0).sum(), [box])[0])

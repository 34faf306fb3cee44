"""Each source's maps, spectra and slices, summed a slab of channels at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import paint
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.moments import Sums
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import SpectralAxis
from cubeflow.engine.graph import ReadBox
from cubeflow.engine.tiling import task_bytes
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.products.moment_maps import moment_sums, sample_track

_MARGIN_BEAMS, _LEAST_MARGIN = 1.5, 10
_BYTES_PER_VOXEL = 64


@dataclass(frozen=True)
class Place:
    """Where a source's products are cut."""

    row: int  # of the catalogue
    id: int
    runs: np.ndarray
    core: Box  # the mask's bounds
    box: Box  # the cubelet's
    centre: np.ndarray  # (y, x) in the cubelet
    angle: float  # of the major axis, in degrees from north through east
    steps: np.ndarray  # (y, x) of one step along the major axis, and along the minor
    step_arcsec: float  # NaN without sky coordinates
    slab_voxels: int

    @property
    def slabs(self) -> list[Box]:
        """The cubelet in pieces that fit in memory."""
        _, rows, columns = self.box.shape
        return self.box.pieces((max(self.slab_voxels // (rows * columns), 1), rows, columns))

    def mask(self, slab: Box) -> np.ndarray:
        """1 in the source's own mask, and 0 elsewhere."""
        mask = np.zeros(slab.shape, "int32")
        paint(self.runs, np.ones(len(self.runs), "int32"), slab.start, mask)
        return mask

    @property
    def outline(self) -> np.ndarray:
        """The cubelet's pixels that the mask covers in any channel."""
        outline, flat = (
            np.zeros((1, *self.box.shape[1:]), "int32"),
            self.runs * np.array([0, 1, 1, 1], "int32"),
        )
        paint(flat, np.ones(len(flat), "int32"), (0, *self.box.start[1:]), outline)
        return outline[0] > 0

    @property
    def offsets(self) -> np.ndarray:
        """The steps from the centre at which slices are sampled."""
        room = (np.array(self.box.shape[1:]) - 1) / 2
        most = max(int(np.min(room / np.maximum(abs(self.steps[0]), 1e-9))), 1)
        return np.arange(-most, most + 1)


@dataclass(frozen=True)
class Products:
    """A source's sums, in the cube's unit."""

    place: Place
    sums: np.ndarray  # from `moment_sums`
    image: np.ndarray  # the sum over the mask's channels, inside the mask and out
    spectrum: np.ndarray  # (5, z): in the mask, its error, its pixels; in the mask's outline, its error
    slices: np.ndarray  # (major or minor, values or mask, z, offset)
    extremes: tuple[float, float]  # in the mask
    sigma: float  # of a typical voxel there


Finish = Callable[[Products, Iterator[np.ndarray]], Any]


def map_products(
    label: str,
    finish: Finish,
    cube: xr.DataArray,
    masks: Masks,
    noise: Noise,
    catalog: Table,
    axis: SpectralAxis,
    channels: int | None = None,
) -> list[Any]:
    """`finish(products, slabs)` for each row, in the task that cuts it. `slabs` reads the cubelet again.

    A cubelet reaches `channels` beyond the mask; by default half the mask's length, and at least 10.
    """
    if not len(catalog):
        return []
    places = _places(geometry := Geometry.of(cube), masks, noise, catalog, channels)
    cut = partial(_cut, finish, Photometer.of(geometry, noise, None), axis)
    return with_relative_noise(cube, noise).map(label, cut, [place.box for place in places], places)


def _places(
    geometry: Geometry, masks: Masks, noise: Noise, catalog: Table, channels: int | None
) -> list[Place]:
    x, y, angles = (
        column(catalog, "x"),
        column(catalog, "y"),
        np.nan_to_num(column(catalog, "pa", u.deg), nan=90),
    )
    on_sky, whole = geometry.wcs.has_celestial, Box.whole(geometry.shape)
    to_sky = geometry.sky_matrices(x, y) if on_sky else np.tile(np.diag([-1.0, 1]), (len(x), 1, 1))
    size, turns = np.sqrt(abs(np.linalg.det(to_sky))), np.radians(angles[:, None] + [0, 90])
    steps = np.linalg.inv(to_sky) @ np.stack([np.sin(turns), np.cos(turns)], 1) * size[:, None, None]
    margin, places = max(round(_MARGIN_BEAMS * noise.beam_pixels), _LEAST_MARGIN), []
    slab_voxels = task_bytes() // _BYTES_PER_VOXEL
    for row, number in enumerate(catalog["id"].tolist()):
        runs = masks.runs[masks.span(number - 1)]
        core = Box.of(runs[:, :3].min(0), runs[:, [0, 1, 3]].max(0) + np.array([1, 1, 0]))
        square = [margin + (max(core.shape[1:]) - side) // 2 for side in core.shape[1:]]
        box = core.grow([channels or max(core.shape[0] // 2, _LEAST_MARGIN), *square]).clip(whole)
        centre = np.array([y[row], x[row]]) - box.start[1:]
        track = centre, float(angles[row]), steps[row, ::-1].T, float(size[row]) if on_sky else np.nan
        places.append(Place(row, number, runs, core, box, *track, slab_voxels))
    return places


def _cut(
    finish: Finish, photometer: Photometer, axis: SpectralAxis, read: ReadBox, box: Box, place: Place
) -> Any:
    noise, typical, outline = photometer.noise, photometer.typical, place.outline
    total, spectra, planes, extremes = np.zeros((8, *box.shape[1:])), [], [], []
    for slab in place.slabs:
        (values, sigma), mask = photometer.read(read, slab), place.mask(slab) > 0
        blank = ~np.isfinite(values + sigma)
        values[blank] = np.nan
        planes.append(_slices(values, mask, place))
        values[blank], sigma[blank], mask[blank] = 0, 0, False
        spectra.append(spectrum := np.zeros((5, len(values))))
        spectrum[3:] = values[:, outline].sum(1, dtype=float), np.linalg.norm(sigma[:, outline], axis=1)
        spectrum[3:, spectrum[4] == 0] = np.nan
        if (core := place.core.clip(slab)).size:
            z, y, x = at = core.within(slab)
            own, channels = Sums.of(values[at], sigma[at], mask[at], noise.sky_correlation), core.slices[0]
            spectrum[:3, z] = own.spectrum, np.sqrt(own.variance), mask[at].sum((1, 2))
            total[:5, y, x] += moment_sums(
                values[at], sigma[at], mask[at], axis.offsets[channels], axis.widths[channels]
            )
            total[5, y, x] += own.image_variance
            total[6:] += values[z].sum(0, dtype=float), (~blank[z]).sum(0)
            extremes += [inside.min(), inside.max()] if len(inside := values[at][mask[at]]) else []
    sums, (squares, image, seen), count = total[:5], total[5:], total[0].astype(int)
    spectrum, slices = np.concatenate(spectra, axis=1), np.concatenate(planes, axis=2)
    # Noise is correlated from channel to channel, and from pixel to pixel.
    along = window_variance(np.ones(count.max() + 1), noise.spectral_correlation, 0 * count, count)
    sums[4] *= typical * along / np.maximum(count, 1)
    tight = outline[place.core.within(box)[1:]][None]
    spectrum[4] *= np.sqrt(
        Sums.of(1.0 * tight, 1.0 * tight, tight, noise.sky_correlation).variance / tight.sum()
    )
    sums[1:] *= typical
    spectrum[[0, 1, 3, 4]] *= typical
    slices[:, 0] *= typical
    limits = typical * min(extremes, default=np.nan), typical * max(extremes, default=np.nan)
    rms, image = (
        typical * np.sqrt(squares.sum() / max(count.sum(), 1)),
        np.where(seen, typical * image, np.nan),
    )
    return finish(
        Products(place, sums, image, spectrum, slices, limits, rms), (read(s)[0] for s in place.slabs)
    )


def _slices(values: np.ndarray, mask: np.ndarray, place: Place) -> np.ndarray:
    tracks = [place.centre + np.outer(place.offsets, step) for step in place.steps]
    return np.array([[sample_track(values, track), sample_track(mask, track.round())] for track in tracks])

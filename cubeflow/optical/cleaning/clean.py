"""Take the continuum and the sky residuals out of an optical cube."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import VARIANCE, as_cube, like, variance_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.robust import APART
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.readers import SLAB_VOXELS, BlockReader, Chunks, Reduced
from cubeflow.engine.tiling import check_tile, plan_tile
from cubeflow.io.variance import raised
from cubeflow.optical.cleaning.continuum_knots import (
    MEAN_REACH,
    block_means,
    continuum_knots,
    interpolate,
    inverse_errors,
    whiten,
    zero_blanks,
)
from cubeflow.optical.cleaning.sky_residuals import subtract_sky
from cubeflow.optical.cleaning.starless import Starless, StarlessNoise
from cubeflow.optical.noise.flaws import without_flaws
from cubeflow.optical.noise.model import OpticalNoise, Sampling, Sky
from cubeflow.optical.tuning import NOISE

Product = Literal["lines", "residual", "normalized", "weighted", "pair", "sky pair", "survey"]


def remove_continuum(cube: Any, noise: OpticalNoise, *, tile: Any = None) -> xr.DataArray:
    """Subtract each spectrum's continuum from an optical cube, lazily. Emission lines stay.

    The continuum is a running median over 10,000 km/s where it is bright, and a clipped mean over
    twice that where it is faint.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
        From `measure_noise`.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in the cube's unit.
    """
    return like(cube, lazy_product(as_cube(cube), noise, "lines", "continuum", tile))


def remove_sky(cube: Any, noise: OpticalNoise, *, tile: Any = None) -> xr.DataArray:
    """Subtract the sky residuals that `measure_noise` found from an optical cube, lazily.

    They are an offset in each plane, and patterns of any shape that follow the sky lines.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
        From `measure_noise`.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in the cube's unit.
    """
    check_noise(as_cube(cube), noise)
    return map_overlap(partial(_remove_sky, noise.sky), cube, with_origin=True, tile=tile)


def normalize(cube: Any, noise: OpticalNoise, *, tile: Any = None) -> xr.DataArray:
    """`cubeflow.normalize` for an optical cube."""
    return like(cube, lazy_product(as_cube(cube), noise, "normalized", "normalize", tile))


def check_noise(cube: xr.DataArray, noise: Any) -> None:
    """Refuse a radio cube, and a noise model that is not this cube's."""
    if not (isinstance(noise, OpticalNoise) and cube.shape == noise.shape):
        Sampling.of(Geometry.of(cube))  # refuses a radio cube
    if not isinstance(noise, OpticalNoise):
        raise CubeflowError(
            f"noise must come from measure_noise on an optical cube, and is a {type(noise).__name__}"
        )
    if cube.shape != noise.shape:
        raise CubeflowError(f"the noise was measured on shape {noise.shape}, and the cube has {cube.shape}")


def lazy_product(
    cube: xr.DataArray, noise: OpticalNoise, product: Product, label: str, tile: Any
) -> xr.DataArray:
    """`cleaned` as a cube."""
    voxels = cleaned(cube, noise, product)
    tile = plan_tile(cube.shape, voxels.reader.halo, 16) if tile is None else check_tile(tile)
    result = cube.copy(deep=False, data=voxels.lazy(label, tile))
    return (
        result
        if product in ("lines", "residual")
        else result.drop_vars(VARIANCE, errors="ignore").assign_attrs(units="")
    )


def cleaned(cube: xr.DataArray, noise: OpticalNoise, product: Product) -> Voxels:
    """The voxels of one product of the cleaning.

    "lines" lacks the continuum, and "residual" and the others the sky too. "normalized" is in σ.
    "weighted" is that
    times `plane_weights` over the excess scatter, with zero for blanks. "pair" stacks the residual
    and 1 / σ, both zero for blanks, as does "sky pair" with the continuum left in. "survey" adds the
    continuum's knots and the planes' places among them.
    """
    check_noise(cube, noise)
    data, variance = (
        without_flaws(Voxels.of(cube.data), noise.fill, noise.spikes, noise.dead),
        variance_of(cube),
    )
    if isinstance(noise, StarlessNoise) and noise.stars and product != "sky pair":
        data = data.then(Starless(data.reader, noise))
    others = []
    if variance is not None and noise.scale is not None and product != "lines":
        others = [raised(Voxels.of(variance.data), noise.power, noise.pivot)]
    length = round(min(NOISE.block_kms / np.median(abs(noise.sampling.kms)), cube.shape[0] / 8))
    length, weights = max(length, 2), (noise.sigma.min() / noise.sigma) ** 2 / np.sqrt(1 + noise.strength)
    errors = 1.15 * noise.sigma.min() * np.add.reduceat(weights, np.arange(0, len(weights), length)) ** -0.5
    means = Reduced(
        partial(_block_means, weights.astype("float32"), length),
        data.reader,
        (length, 1, 1),
        (len(errors), *cube.shape[1:]),
    )
    reader = _Cleaned(means, others[0].reader if others else None, errors.astype("float32"), noise, product)
    return data.then(reader, *others)


def plane_weights(noise: OpticalNoise) -> np.ndarray:
    """The inverse of each plane's noise as a source sees it, near 1; 0 for a blank plane."""
    return (noise.filled > 0) * np.median(noise.sigma) / (noise.sigma * noise.excess)


def _block_means(
    weights: np.ndarray, length: int, block: np.ndarray, origin: Triple, out: np.ndarray
) -> None:
    block_means(block.astype("float32", copy=False), weights[origin[0] :], length, out)


@dataclass(eq=False)
class _Cleaned(BlockReader):
    """The continuum's long halo passes through as block means, so a task holds little beyond its box."""

    means: Reduced
    variance: BlockReader | None
    errors: np.ndarray  # of each block's mean
    noise: OpticalNoise
    product: Product
    reach: int = MEAN_REACH

    def __post_init__(self) -> None:
        self.data, self.length, self.shape = self.means.fine, self.means.factors[0], self.noise.shape
        self.has_continuum = self.product == "sky pair"
        scale = self.noise.sigma if self.variance is None else np.asarray(self.noise.scale)
        typical = (self.noise.sigma / scale) ** 2
        darkest = np.minimum(typical, np.percentile(typical, 10))
        self.levels = np.column_stack([scale, typical, darkest]).astype("float32")

    @property
    def halo(self) -> Triple:
        # Most of the reach is only summed, which costs about a quarter of the rest.
        return tuple(np.add(self.data.halo, (self.length * self.reach // 4, 0, 0)))

    def _knots(self, box: Box) -> tuple[np.ndarray, Box, Box]:
        """Where the planes lie among the knots, the knots needed, and the blocks that those need."""
        places = (np.arange(box.start[0], box.stop[0]) + 0.5) / self.length - 0.5
        places, whole = np.clip(places, 0, len(self.errors) - 1), Box.whole(self.means.shape)
        knots = Box.of((places[0], *box.start[1:]), (places[-1] + 2, *box.stop[1:])).clip(whole)
        return places - knots.start[0], knots, knots.grow((self.reach, 0, 0)).clip(whole)

    def _wider(self, box: Box) -> Box:
        return box.grow((0, 0, APART)).clip(Box.whole(self.shape))

    def _field(self, box: Box) -> np.ndarray:
        return np.ascontiguousarray(np.nan_to_num(self.noise.field[box.slices[1:]], nan=1), "float32")

    def _means(self, blocks: Box, block: np.ndarray, box: Box, chunks: Chunks) -> np.ndarray:
        """The means of `blocks`. Those that lie within `box` come from its voxels, which are at hand."""
        means, (start, stop) = np.empty(blocks.shape, "float32"), (blocks.start[0], blocks.stop[0])
        first = int(np.clip(-(-box.start[0] // self.length), start, stop))
        last = int(np.clip(box.stop[0] // self.length, first, stop))
        plane = first * self.length
        self.means.kernel(
            block[plane - box.start[0] :], (plane, *box.start[1:]), means[first - start : last - start]
        )
        for low, high in ((start, first), (last, stop)):
            if high > low:
                part = Box((low, *box.start[1:]), (high, *box.stop[1:]))
                means[low - start : high - start] = self.means.read(part, chunks)
        return means

    def keys(self, box: Box) -> set[Any]:
        keys = self.data.keys(box) | (set() if self.has_continuum else self.means.keys(self._knots(box)[2]))
        return keys if self.variance is None else keys | self.variance.keys(self._wider(box))

    def _continuum(self, block: np.ndarray, box: Box, chunks: Chunks) -> tuple[np.ndarray, np.ndarray]:
        """The knots, and the places of the planes among them."""
        places, wanted, blocks = self._knots(box)
        first, errors = wanted.start[0] - blocks.start[0], self.errors[blocks.slices[0]]
        means = self._means(blocks, block, box, chunks)
        is_slab = len(self.errors) <= NOISE.slab_blocks
        knots = continuum_knots(means, errors, self._field(box), first, first + wanted.shape[0], is_slab)
        return knots, places

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        noise, block = self.noise, self.data.read(box, chunks).astype("float32", copy=False)
        if not self.has_continuum:
            knots, places = self._continuum(block, box, chunks)
        if self.product == "lines":
            block[block == 0] = np.nan
            interpolate(knots, places, np.float32(-1), block)
            return block
        whitened, field = self.product in ("normalized", "weighted"), self._field(self._wider(box))
        weighted, inverse = self.product == "weighted", None if whitened else np.empty_like(block)
        gains = (plane_weights(noise) / noise.excess if weighted else np.ones(self.shape[0])).astype(
            "float32"
        )
        # The steps run slab by slab, while the voxels are in the cache.
        planes = max(SLAB_VOXELS * (4 if self.is_remote else 1) * len(block) // box.size, 1)
        for slab in box.split((planes, *self.shape[1:])):
            own = slab.within(box)[0]
            errors = np.empty_like(block[own]) if inverse is None else inverse[own]
            self._inverse_errors(block[own], slab, field, chunks, errors)
            if not self.has_continuum:
                interpolate(knots, places[own], np.float32(-1), block[own])
            _remove_sky(noise.sky, block[own], origin=slab.start)
            if whitened:
                whiten(block[own], errors, gains[slab.slices[0]], np.float32(0 if weighted else np.nan))
            else:
                zero_blanks(block[own], errors)
        if self.product == "residual":
            return np.where(inverse, block, np.nan)  # type: ignore[arg-type]
        parts: Any = (block, inverse, knots, places) if self.product == "survey" else (block, inverse)
        return block if whitened else parts

    def _inverse_errors(
        self, block: np.ndarray, box: Box, field: np.ndarray, chunks: Chunks, out: np.ndarray
    ) -> None:
        wider = self._wider(box)
        if self.variance is None:
            variance = np.tile(field**2, (len(block), 1, 1))
        else:
            variance = self.variance.read(wider, chunks).astype("float32", copy=False)
        inverse_errors(block, variance, field, box.start[2] - wider.start[2], self.levels[box.slices[0]], out)


def _remove_sky(sky: Sky | None, block: np.ndarray, origin: Triple) -> np.ndarray:
    if sky is None:
        return block
    box = Box.of(origin, np.add(origin, block.shape))
    for (segment, row, column), patch in box.cells(sky.patch):
        (z, y, x), corner = patch.clip(box).slices, tuple(cut.start for cut in patch.clip(box).within(box))
        parts = sky.offsets[z, row, column], sky.spectra[:, z, row, column], sky.maps[segment, :, y, x]
        subtract_sky(block, corner, *map(np.ascontiguousarray, parts))
    return block

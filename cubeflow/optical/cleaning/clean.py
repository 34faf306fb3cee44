"""Take the continuum and the sky residuals out of an optical cube."""

from functools import partial
from typing import Any

import xarray as xr

from cubeflow.core.cube import VARIANCE, as_cube, like, variance_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.tiling import check_tile, plan_tile
from cubeflow.io.variance import raised
from cubeflow.optical.cleaning.reader import Cleaned, Product
from cubeflow.optical.cleaning.sky_residuals import without_sky
from cubeflow.optical.cleaning.starless import Starless, StarlessNoise
from cubeflow.optical.noise.flaws import without_flaws
from cubeflow.optical.noise.model import OpticalNoise, Sampling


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
    return map_overlap(partial(without_sky, noise.sky), cube, with_origin=True, tile=tile)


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


def cleaned(cube: xr.DataArray, noise: OpticalNoise, product: Product, *, in_slabs: bool = False) -> Voxels:
    """The voxels of one product of the cleaning.

    "lines" lacks the continuum, and "residual" and the others the sky too. "normalized" is in σ.
    "weighted" is that times `plane_weights` over the excess scatter, with zero for blanks. "pair" stacks
    the residual and 1 / σ, both zero for blanks, as does "sky pair" with the continuum left in. "survey"
    adds the continuum's knots and the planes' places among them.

    With `in_slabs`, reading a box gives its `Slab`s one by one, so a task may take a long run of planes.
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
    return data.then(
        Cleaned(data.reader, others[0].reader if others else None, noise, product, in_slabs), *others
    )

"""Add simulated sources to an observed cube."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import as_cube, like
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import flux_scale, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.seeing import Seeing
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.noise.model import Sampling
from cubeflow.optical.simulate.bodies import draw_bodies
from cubeflow.optical.simulate.field import line_table
from cubeflow.optical.simulate.spectrograph import PIVOT, Spectrograph
from cubeflow.optical.simulate.voxels import Scene
from cubeflow.radio.simulate.discs import DiscLight
from cubeflow.radio.simulate.instrument import beam_response
from cubeflow.radio.simulate.population import Population, as_columns, draw_galaxies

Light = Callable[[Box], Iterator[tuple[Box, np.ndarray]]]  # the lit parts of a box, and what each gains


def add_sources(
    cube: Any,
    sources: Sequence[Mapping[str, Any]],
    *,
    seed: int = 0,
    population: Population | None = None,
    tile: Any = None,
) -> tuple[xr.DataArray, Table]:
    """Add simulated sources to a cube, lazily, through its own beam or seeing. Flagged voxels stay so.

    Parameters
    ----------
    cube : cube
    sources : list of dict
        As for `simulate_cube` or, for an optical cube, `simulate_field`. Each needs its `flux`.
    seed : int
        For what the dicts leave open.
    population : Population, optional
        For a radio cube; by default the variety of real galaxies.
    tile : (z, y, x), optional

    Returns
    -------
    cube : xarray.DataArray
    truth : astropy.table.Table
    """
    geometry = Geometry.of(own := as_cube(cube))
    if not all("flux" in source for source in sources):
        raise CubeflowError("each source needs a flux")
    light: Light
    if geometry.is_optical:
        scene = optical_scene(geometry, geometry.seeing, sources, seed)
        light, truth = partial(scene_light, scene, optical_scale(geometry)), line_table(scene, geometry)
    else:
        check_radio(geometry)
        rng = np.random.default_rng(seed)
        truth, discs = draw_galaxies(geometry, as_columns(sources), (1, 1), population or Population(), rng)
        light = disc_light(geometry, discs)
    return like(cube, with_light(own, light, tile=tile)), truth


def with_light(cube: xr.DataArray, light: Light, tile: Any = None) -> xr.DataArray:
    """The cube plus the light, lazily."""
    return map_overlap(
        partial(_inject, light, Geometry.of(cube).quantised), cube, with_origin=True, tile=tile
    )


def _inject(light: Light, zero_is_data: bool, block: np.ndarray, origin: Triple) -> np.ndarray:
    for part, added in light(box := Box.of(origin, np.add(origin, block.shape))):
        values = block[part.within(box)]
        values += added if zero_is_data else added * (values != 0)
    return block


def check_radio(geometry: Geometry) -> None:
    """Refuse a cube in which a galaxy of given flux and size cannot be drawn."""
    scale = flux_scale(geometry)
    if (
        scale is None
        or not scale.unit.is_equivalent(u.Jy * u.Hz)
        or geometry.beam_covariance is None
        or not geometry.rest_hz
    ):
        raise CubeflowError(f"sources cannot be added, since the header has {'; '.join(geometry.gaps)}")


def disc_light(geometry: Geometry, discs: np.ndarray) -> Light:
    """Discs through the cube's beam."""
    return DiscLight(discs, beam_response(np.asarray(geometry.beam_covariance)))


def optical_scale(geometry: Geometry) -> np.ndarray:
    """The cube's value in each plane for 10⁻²⁰ erg/s/cm²/Å in one pixel."""
    scale = 1 / line_flux_scale(geometry, geometry.wavelength(np.arange(geometry.shape[0])))
    if np.isnan(scale).any():
        raise CubeflowError("sources cannot be added unless the unit is a flux density: give --unit")
    return scale


def optical_scene(
    geometry: Geometry, seeing: Seeing | None, sources: Sequence[Mapping[str, Any]], seed: int
) -> Scene:
    """Sources as a noiseless spectrograph with the cube's grid and seeing would see them."""
    if seeing is None or geometry.arcsec_per_pixel is None:
        raise CubeflowError("sources cannot be added without sky coordinates and the seeing: give --seeing")
    if not 0.8 < Sampling.of(geometry).aspect < 1.25:
        raise CubeflowError("sources can be added only if the pixels are nearly square on the sky")
    first, middle, last = geometry.wavelength(np.array([0, 0.5, 1]) * geometry.shape[0]).tolist()
    step = (last - first) / geometry.shape[0]
    if abs((first + last) / 2 - middle) > 0.1 * abs(step) or step < 0:
        raise CubeflowError("sources can be added only if wavelengths rise in even steps")
    band = np.linspace(first, last)
    slope, at_pivot = np.polyfit(band / PIVOT - 1, seeing.fwhm(band), 1).tolist()
    spectrograph = Spectrograph(
        pixel=float(np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel)))),
        start=first,
        step=step,
        vacuum=geometry.spectral_type == "WAVE",
        seeing=at_pivot,
        seeing_slope=slope / at_pivot,
        beta=float(seeing.beta(middle)),
        lsf=float(np.median(Sampling.of(geometry).lsf)),
        rms=0,
        blanks=False,
    )
    return Scene(
        geometry.shape, seed, spectrograph, draw_bodies(sources, geometry.shape, spectrograph, seed, True)
    )


def scene_light(scene: Scene, scale: np.ndarray, box: Box) -> Iterator[tuple[Box, np.ndarray]]:
    """With the first two arguments given, a `Light`."""
    light = scene.signal(box)
    light *= scale[box.slices[0], None, None].astype("float32")
    yield box, light

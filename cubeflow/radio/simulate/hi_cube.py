"""A lazy, seeded HI cube of rotating discs in correlated noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.cube import new_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.header.cards import header_text
from cubeflow.engine.graph import Voxels
from cubeflow.engine.tiling import check_tile, plan_tile
from cubeflow.radio.simulate.instrument import Instrument
from cubeflow.radio.simulate.population import (
    MOST_SOURCES,
    Population,
    as_columns,
    draw_galaxies,
    sky_sources,
)
from cubeflow.radio.simulate.voxels import SimulatedVoxels

_PLAIN = Population(size=35, size_scatter=0.06, rotation_scatter=0.12, irregularity=0)


def simulate_cube(
    shape: Sequence[int] = (256, 128, 128),
    sources: int | Literal["sky"] | Sequence[Mapping[str, float]] | Table = 8,
    *,
    seed: int = 0,
    flux_range: tuple[float, float] | None = None,
    instrument: Instrument | Literal["random", "survey"] | None = None,
    population: Population | None = None,
    tile: Sequence[int] | None = None,
    **changes: Any,
) -> tuple[xr.DataArray, Table]:
    """Simulate an HI cube, lazily. Any part of it is the same whichever way it is read.

    Parameters
    ----------
    shape : (z, y, x)
    sources : "sky", int, list of dict or Table
        "sky" fills the cube's volume from the HI mass function. Otherwise, how many galaxies to draw,
        or each one's values for any of `x y z` (pixels), `flux` (Jy Hz), `hi_size` (arcsec), `rotation`
        and `dispersion` (km/s), `inclination` and `pa` (degrees). The rest are drawn. A negative flux
        is an absorption line.
    seed : int
    flux_range : (float, float), optional
        In Jy Hz, with counts that fall as flux^-1.5. By default 1 to 20 times the instrument's
        `flux_limit`, and for "sky" everything above a fifth of it.
    instrument : Instrument, "random" or "survey", optional
        "survey" is the random telescope with a survey's faults.
    population : Population, optional
        By default the variety of real galaxies for "sky", and plain discs otherwise.
    tile : (z, y, x), optional
    **changes
        Attributes of the `Instrument` to replace, such as ``rms=1e-4, hanning=True``.

    Returns
    -------
    cube : xarray.DataArray
    truth : astropy.table.Table
        The columns above, with `ra dec freq w20`, and `pair` if the population has pairs.

    Examples
    --------
    >>> import cubeflow
    >>> cube, truth = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "flux": 300}], rms=1e-4)
    >>> cube.shape, float(truth["flux"][0])
    ((128, 64, 64), 300.0)
    """
    shape = check_tile(shape, "shape")
    if unknown := set(changes) - set(Instrument.names()):
        raise CubeflowError(f"an instrument has no {sorted(unknown)}; it has {', '.join(Instrument.names())}")
    if isinstance(instrument, str):
        instrument = _named_instrument(instrument, shape[0], np.random.default_rng([seed, 3]))
    nominal = instrument or Instrument()
    instrument, rng = replace(nominal, **changes), np.random.default_rng(seed)
    text = header_text(instrument.header(shape))
    geometry = Geometry.of(new_cube(np.broadcast_to(np.float32(0), shape), text))
    limit = (instrument if instrument.rms else nominal).flux_limit or 1.0
    if isinstance(sources, str):
        given = sky_sources(geometry, flux_range[0] if flux_range else limit / 5, rng)
    elif isinstance(sources, Table):
        given = {name: np.asarray(sources[name], float) for name in sources.colnames}
    elif isinstance(sources, int) and not 0 <= sources <= MOST_SOURCES:
        raise CubeflowError(f"sources must be from 0 to {MOST_SOURCES:,}, not {sources}")
    else:
        given = as_columns([{}] * sources if isinstance(sources, int) else sources)
    population = population or (Population() if isinstance(sources, str) else _PLAIN)
    truth, discs = draw_galaxies(geometry, given, flux_range or (limit, 20 * limit), population, rng)
    tile = plan_tile(shape, bytes_per_voxel=48) if tile is None else check_tile(tile)
    return new_cube(
        Voxels(SimulatedVoxels(shape, seed, instrument, discs)).lazy("simulate", tile), text
    ), truth


def _named_instrument(name: str, channels: int, rng: np.random.Generator) -> Instrument:
    if name not in ("random", "survey"):
        raise CubeflowError(f'instrument must be an Instrument, "random" or "survey", not {name!r}')
    instrument = Instrument.random(rng, channels)
    return instrument.with_faults(rng) if name == "survey" else instrument

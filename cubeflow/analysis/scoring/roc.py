"""True against false positive rates, by flux."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table
from scipy.spatial import KDTree

from cubeflow.analysis.scoring.truth import read_truth
from cubeflow.core.boxes import Box
from cubeflow.core.checks import check_count
from cubeflow.core.cube import DIMS, as_cube, regular
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import only
from cubeflow.engine.graph import Voxels
from cubeflow.engine.places import map_places
from cubeflow.io.cube import open_cube
from cubeflow.radio.lisa.finder import LisaOptions
from cubeflow.radio.lisa.search import lisa_likelihoods
from cubeflow.radio.noise.model import Noise
from cubeflow.run.noise import measure_noise
from cubeflow.run.settings import read_settings, reading

_CLEAR_KMS, _CLEAR_BEAMS = 350, 3  # between a source-free window and any source
_RATES = np.r_[0:10, 10:100:5, 100:1001:20] / 1000  # the false positive rates at which curves are sampled
_COLUMNS = {
    "data": str,
    "flux_min": float,
    "flux_max": float,
    "sources": int,
    "threshold": float,
    "false_positive_rate": float,
    "true_positive_rate": float,
}


def roc_curves(
    cube: Any,
    truth: Any,
    likelihoods: Mapping[str, Any] | None = None,
    *,
    flux_edges: Any = (20, 60, 100),
    reach_beams: float = 1.0,
    reach_kms: float = 150.0,
    positions: int = 5000,
    seed: int = 0,
    **options: Any,
) -> Table:
    """Measure the ROC curves of null-hypothesis testing on raw and denoised data, by flux range.

    A position passes a threshold if any voxel in the window around it exceeds that. The true positive
    rate is the share of sources that pass, and the false positive rate that of random source-free
    positions. Positions outside the cube, or with a wholly blank window, are left out.

    Parameters
    ----------
    cube : path or cube
    truth : astropy.table.Table or path
        With `flux`, and `x y z` in 0-based pixels or else `ra dec freq` in the cube's frame.
    likelihoods : dict of cubes, optional
        Your own statistics by name, derived from `cube` and perhaps binned; larger is more significant.
        By default those of ``method="lisa"``, as "raw" and "denoised".
    flux_edges : sequence or Quantity
        Between the flux ranges; in Jy Hz unless it has a unit.
    reach_beams, reach_kms : float
        How far the window reaches to each side of a position.
    positions, seed : int
        How many source-free positions to draw, and from which random stream.
    **options
        For the default likelihoods, as for `find`.

    Returns
    -------
    astropy.table.Table
        A row for each `data`, flux range that holds `sources`, and `threshold`, with
        `false_positive_rate` and `true_positive_rate`.
    """
    settings, edges = read_settings(options), _edges(flux_edges)
    check_count(positions, "positions", 10, 10**7)
    for name, value in (("reach_beams", reach_beams), ("reach_kms", reach_kms)):
        if not isinstance(value, int | float) or not 0 <= value < np.inf:
            raise CubeflowError(f"{name} must be a number of at least 0, not {value!r}")
    cube = open_cube(cube, **reading(settings))
    geometry = Geometry.of(cube)
    table = read_truth(truth, geometry, edges.unit)
    sources = np.column_stack([table[axis].data for axis in DIMS])
    if not _inside(sources, cube.shape).any():
        raise CubeflowError(f"none of the {len(table)} sources in truth lies inside the cube").about(truth)
    noise = measure_noise(
        cube, weights=settings["weights"], gain=settings["gain"], continuum=settings["continuum"]
    )
    scale = np.array([1 / geometry.typical_channel_kms, noise.beam_pixels, noise.beam_pixels])
    reach = scale * [reach_kms, reach_beams, reach_beams]
    clear = reach + scale * [_CLEAR_KMS, _CLEAR_BEAMS, _CLEAR_BEAMS]
    places = np.concatenate([sources, source_free(cube.shape, sources, clear, positions, seed)])
    likelihoods = likelihoods or _default_likelihoods(cube, noise, only(LisaOptions, settings))
    rows = []
    for name, likelihood in likelihoods.items():
        peaks = _window_peaks(as_cube(likelihood), cube, places, reach, settings["tile"])
        rows += _rows(name, peaks[: len(table)], peaks[len(table) :], np.asarray(table["flux"]), edges.value)
    curves = Table(rows=rows, names=list(_COLUMNS), dtype=list(_COLUMNS.values()))
    curves["flux_min"].unit = curves["flux_max"].unit = edges.unit
    return curves


def roc_summary(curves: Table, false_positive_rate: float = 0.1) -> Table:
    """The row of each curve with the most true positives at no more than this false positive rate.

    Parameters
    ----------
    curves : astropy.table.Table
        From `roc_curves`.
    false_positive_rate : float

    Returns
    -------
    astropy.table.Table
        One row of `curves` for each curve.
    """
    if not isinstance(false_positive_rate, int | float) or not 0 <= false_positive_rate <= 1:
        raise CubeflowError(f"false_positive_rate must be from 0 to 1, not {false_positive_rate!r}")
    allowed = curves[curves["false_positive_rate"] <= false_positive_rate]
    last = {(row["data"], row["flux_min"]): row.index for row in allowed}
    return allowed[list(last.values())]


def source_free(shape: Any, sources: np.ndarray, clear: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Up to `count` random rows of (z, y, x), each beyond `clear` of every source along some axis."""
    drawn = np.random.default_rng(seed).uniform(0, shape, (10 * count, 3)) - 0.5
    known = sources[np.isfinite(sources).all(1)]
    return drawn[KDTree(known / clear).query(drawn / clear, p=np.inf)[0] > 1][:count]


def _edges(flux_edges: Any) -> u.Quantity:
    try:
        given = u.Quantity(flux_edges, getattr(flux_edges, "unit", u.Jy * u.Hz))
        edges = np.r_[0, given.value, np.inf] * given.unit
    except (TypeError, ValueError):
        edges = np.zeros(2) * u.one
    if not (edges[1:] > edges[:-1]).all():
        raise CubeflowError(f"flux_edges must be positive and rising, not {flux_edges!r}")
    return edges


def _default_likelihoods(cube: xr.DataArray, noise: Noise, options: Any) -> dict[str, xr.DataArray]:
    kinds = {"raw": options | {"denoise_k": 0, "null_model": None}, "denoised": options}
    return {name: lisa_likelihoods(cube, noise, **each)[1] for name, each in kinds.items()}


def _inside(places: np.ndarray, shape: Any) -> np.ndarray:
    return np.asarray(((places >= -0.5) & (places < np.subtract(shape, 0.5))).all(1))


def _window_peaks(
    likelihood: xr.DataArray, cube: xr.DataArray, places: Any, reach: Any, tile: Any
) -> np.ndarray:
    """The greatest value around each of a cube's places, or NaN."""
    (start, step), (own_start, own_step) = (
        np.transpose([regular(c[d]) for d in DIMS]) for c in (cube, likelihood)
    )
    places = (start + places * step - own_start) / own_step
    reach = tuple(round(each) for each in (reach * abs(step / own_step)).tolist())
    inside, peaks = _inside(places, likelihood.shape), np.full(len(places), np.nan)
    centres = np.floor(places[inside] + 0.5).astype(int)
    peaks[inside] = map_places(
        Voxels.of(likelihood.data), "roc", partial(_greatest, reach), centres, reach, tile
    )
    return peaks


def _greatest(reach: Any, block: np.ndarray, _: Box, centres: np.ndarray) -> np.ndarray:
    windows = (Box.of(at, at + 1).grow(reach).clip(Box.whole(block.shape)) for at in centres)
    return np.array([np.fmax.reduce(block[window.slices], None) for window in windows])


def _rows(
    name: str, sources: np.ndarray, empty: np.ndarray, flux: np.ndarray, edges: np.ndarray
) -> list[Any]:
    empty = np.sort(empty[~np.isnan(empty)])[::-1]
    if not len(empty):
        raise CubeflowError(f"{name!r} has no source-free position: the cube is too crowded, or blank")
    thresholds = np.unique(np.append(empty, -np.inf)[(_RATES * len(empty) + 1e-6).astype(int)])[::-1]
    return [
        (name, low, high, len(peaks), level, np.mean(empty > level), np.mean(peaks > level))
        for low, high in pairwise(edges)
        if len(peaks := sources[(flux >= low) & (flux < high) & ~np.isnan(sources)])
        for level in thresholds
    ]

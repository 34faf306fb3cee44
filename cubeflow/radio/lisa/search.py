"""LiSA's finder: denoise, test the null hypothesis, and merge what rejects it into islands."""

import math
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr
from astropy.table import Table, vstack

from cubeflow.core.boxes import Triple
from cubeflow.core.cube import as_cube
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import with_defaults
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.tiling import coarse_tile
from cubeflow.radio.lisa.finder import LisaOptions
from cubeflow.radio.lisa.islands import islands_of_views
from cubeflow.radio.lisa.likelihood import (
    NullHypothesis,
    block_likelihood,
    likelihood_planes,
    null_and_sample,
    sample_threshold,
)
from cubeflow.radio.matched.grid import search_factors
from cubeflow.radio.noise.model import Noise, require_radio
from cubeflow.radio.noise.normalize import normalize
from cubeflow.transforms.rebin import rebin
from cubeflow.transforms.wavelets.coefficient_noise import measure_wavelet_noise
from cubeflow.transforms.wavelets.denoise import denoise

# The band that the denoiser keeps whole is then about the size of a faint galaxy, and does the finding.
_BANDS = {"scales": 2, "levels": 2}
_SIGNS = (1, -1)
_WINDOW_CELLS = 5  # 170 km/s at the default binning
# At each step. The first is the paper's ten pixels and ten channels; the rest keep bright neighbours apart.
_ISLAND_BEAMS, _ISLAND_CELLS = (4, 3, 1, 0.6), 2.5
_STEPS = np.array([1, 1.3, 2, 4])  # of the threshold; at the first alone, noise links sources far apart
_FIT_VALUES = 2**15  # a smaller field pools its channels


def lisa_candidates(cube: Any, noise: Noise, **given: Unpack[LisaOptions]) -> Table:
    """The candidates of ``method="lisa"``, before they are judged.

    Parameters
    ----------
    cube : cube
    noise : Noise
    **given
        The options of `find` that bear on this finder.

    Returns
    -------
    astropy.table.Table
        Each island's most significant voxel: `x y z`, `likelihood`, and `sign`, -1 in the negated cube.
    """
    require_radio(cube, noise)
    cube, settings = as_cube(cube), with_defaults(LisaOptions, given)
    factors = _factors(cube, noise, settings)
    signed, null, negative_sample = _tests(cube, noise, settings)
    threshold = settings["likelihood_threshold"]
    if threshold is None:
        threshold = sample_threshold(block_likelihood(negative_sample, null, _WINDOW_CELLS, (0, 0, 0)))
    options: dict[str, Any] = {
        "distance": [
            (_ISLAND_CELLS, *[beams * noise.beam_pixels / factors[1]] * 2) for beams in _ISLAND_BEAMS
        ],
        "domains": settings["domains"],
        "border": math.ceil(settings["border"] / factors[1]),
        "tile": settings["tile"] and coarse_tile(settings["tile"], factors),
    }
    tables, views = [], [partial(likelihood_planes, null, _WINDOW_CELLS, sign) for sign in _SIGNS]
    found = islands_of_views(signed, views, _WINDOW_CELLS // 2, threshold * _STEPS, **options)
    for sign, islands in zip(_SIGNS, found, strict=True):
        place = {axis: (islands[axis] + 0.5) * n - 0.5 for axis, n in zip("xyz", factors[::-1], strict=True)}
        tables.append(Table({**place, "likelihood": islands["peak"], "sign": np.full(len(islands), sign)}))
    candidates = vstack(tables)
    candidates.meta["likelihood_threshold"] = threshold
    return candidates


def lisa_likelihoods(
    cube: xr.DataArray, noise: Noise, **given: Unpack[LisaOptions]
) -> dict[int, xr.DataArray]:
    """The lazy joint likelihood of the binned cube, under 1, and of its negative, under -1."""
    signed, null, _ = _tests(cube, noise, with_defaults(LisaOptions, given))
    test = partial(map_overlap, block_likelihood, halo={"z": _WINDOW_CELLS // 2}, with_origin=True, units="")
    return {sign: test(signed, null=null, window=_WINDOW_CELLS, sign=sign) for sign in _SIGNS}


def _tests(
    cube: xr.DataArray, noise: Noise, settings: LisaOptions
) -> tuple[xr.DataArray, NullHypothesis, np.ndarray]:
    """The binned and denoised cube, its null hypothesis, and a sample of its negative's spectra.

    Thresholds treat both signs alike, so one denoising serves both. The null hypothesis is fitted to the
    negative, which holds no emission. Only that fit needs positivity, since the test ignores low values.
    """
    signed, floor = rebin(normalize(cube, noise), _factors(cube, noise, settings)), -math.inf
    if settings["denoise_k"]:
        options: dict[str, Any] = {"noise": measure_wavelet_noise(signed, **_BANDS), **_BANDS}
        signed, floor = denoise(signed, settings["denoise_k"], positive=False, **options), 0
    model = settings["null_model"] or ("landau" if settings["denoise_k"] else "gauss")
    negative = map_overlap(_negative, signed, floor=floor)
    return signed, *null_and_sample(negative, model, min(math.ceil(_FIT_VALUES / signed[0].size), 256))


def _negative(block: np.ndarray, floor: float) -> np.ndarray:
    return np.maximum(np.negative(block, out=block), floor, out=block)


def _factors(cube: xr.DataArray, noise: Noise, settings: LisaOptions) -> Triple:
    factors = search_factors(Geometry.of(cube), noise, settings["min_width"])
    return tuple(map(min, factors, noise.shape))

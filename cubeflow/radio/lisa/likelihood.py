"""Test each stretch of each spectrum against the hypothesis that it holds only noise.

The cube's shape and blanks fix every sample, so nothing here depends on any tiling.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.checks import check_count
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.patches import Span, read_patch, room_for, sky_cells
from cubeflow.radio.lisa import distributions as kernels
from cubeflow.radio.lisa.distributions import Distribution, Gauss, Landau, fit_sample, informative

MODELS: dict[str, Distribution] = {"gauss": Gauss(), "landau": Landau(), "moyal": Landau()}
REJECT = 0.997  # the share of noise that stays below the default threshold
_SIDE, _SLAB = 256, 256  # the pixels sampled along each sky axis, and the channels of one read
_MOST_VALUES = 2**14  # in one fit
_LEAST_VALUES, _LEAST_SHARE = 16, 0.05  # that must differ from the median, for a channel to be fitted alone
_NOMINAL = np.array([0, 1e-4])  # the relative spread that a constant sample is given
_THRESHOLD_VOXELS = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class NullHypothesis:
    """The distribution of the noise in each channel, as `fit_null` measured it.

    Attributes
    ----------
    model : object
        With `fit` and `logpdf`.
    parameters : (z, n) array
        Such as (mean, σ) or (shift, scale), in the cube's unit.
    modes : (z,) array
        The likeliest value sampled. Values below it are no evidence of a source.
    borrowed : (z,) array
        True where the channel was blank or almost constant, and took its fit from other channels.
    """

    model: Distribution
    parameters: np.ndarray
    modes: np.ndarray
    borrowed: np.ndarray

    def __repr__(self) -> str:
        name = getattr(self.model, "name", type(self.model).__name__)
        return f"<NullHypothesis: {name} in {len(self.modes)} channels, {self.borrowed.sum()} borrowed>"


def fit_null(cube: Any, model: str | Distribution = "gauss", *, pool: int = 1) -> NullHypothesis:
    """Fit a noise model to each channel, on up to 256 × 256 pixels. This reads them.

    Parameters
    ----------
    cube : cube
    model : {"gauss", "landau", "moyal"} or object
        Gauss suits raw data; Landau, in Moyal's approximation, suits denoised data. Your own model
        needs ``fit(values)``, giving parameters, and ``logpdf(values, *parameters)``, as every
        continuous distribution in `scipy.stats` has.
    pool : int
        Runs of up to this many channels share one fit, which steadies it in a small field.

    Returns
    -------
    NullHypothesis
    """
    return null_and_sample(cube, model, pool)[0]


def null_and_sample(cube: Any, model: str | Distribution, pool: int) -> tuple[NullHypothesis, np.ndarray]:
    """`fit_null`, and from the same reading the spectra that `likelihood_threshold` samples, as (z, 1, n)."""
    chosen = MODELS.get(model) if isinstance(model, str) else model
    if not isinstance(chosen, Distribution) or isinstance(chosen, type):
        raise CubeflowError(f"model must be one of {list(MODELS)} or have fit and logpdf, not {model!r}")
    voxels = Voxels.of(as_cube(cube).data)
    nz = voxels.shape[0]
    check_count(pool, "pool", 1, _SLAB)
    pool = even(nz, pool)
    rooms, patches, count = _sample(voxels, even(nz, _SLAB, pool))
    step = math.ceil(
        math.sqrt(pool * sum(math.prod(box.shape[1:]) for box in patches[:count]) / _MOST_VALUES)
    )
    sample = partial(_spectra, (step, _threshold_step(patches)))
    slabs = voxels.map("null", sample, rooms, patches, then=(partial(_fit_slab, chosen, pool), count))
    fits_by_slab, spares, spectra = zip(*slabs, strict=True)
    fits = list(itertools.chain.from_iterable(fits_by_slab))
    own = np.flatnonzero([fit is not None for fit in fits])
    borrowed = ~np.isin(np.arange(nz), own)
    if len(own):
        nearest = np.rint(np.interp(np.arange(nz), own, np.arange(len(own)))).astype(int)
        table = np.array([fits[at] for at in own[nearest]])
    else:
        table = np.tile(_fit_sparse(chosen, np.concatenate(spares)), (nz, 1))
    if not np.isfinite(table).all():
        channel = np.isfinite(table).all(1).argmin()
        raise CubeflowError(f"model {model!r} gives no finite density in channel {channel}")
    return NullHypothesis(chosen, table[:, 1:], table[:, 0], borrowed), np.concatenate(spectra)[:, None]


def _sample(voxels: Voxels, depth: int) -> tuple[list[Box], list[Box], int]:
    """The middle of the field, or patches spread over a wide one, for each slab of channels.

    Gives the room around each patch, the patches, and how many a slab has.
    """
    (nz, ny, nx), rooms, patches = voxels.shape, [], []
    sky = list(itertools.product(_spans(ny), _spans(nx)))
    for first, ((cell_y, y), (cell_x, x)) in itertools.product(range(0, nz, depth), sky):
        z = first, min(first + depth, nz)
        patches.append(Box.of(*zip(z, y, x, strict=True)))
        rooms.append(room_for(voxels, patches[-1], Box.of(*zip(z, cell_y, cell_x, strict=True))))
    return rooms, patches, len(sky)


def _spans(size: int) -> list[tuple[Span, Span]]:
    """Along one side of the sky: each cell, and its patch."""
    count = 3 if size > 2 * _SIDE else 1
    half, centres = _SIDE // count // 2, [n * size // (count + 1) for n in range(1, count + 1)]
    patches = [(max(at - half, 0), min(at + half, size)) for at in centres]
    return list(zip(sky_cells(size, count), patches, strict=True))


def _threshold_step(patches: list[Box]) -> int:
    return math.ceil(math.sqrt(sum(box.size for box in patches) / _THRESHOLD_VOXELS))


def _spectra(steps: tuple[int, ...], read: ReadBox, room: Box, patch: Box) -> list[np.ndarray]:
    """For each step, the patch's spectra that lie so many pixels apart, as (z, n)."""
    block = read_patch(read, room, patch, np.isfinite)
    return [block[:, ::step, ::step].copy().reshape(len(block), -1) for step in steps]


def _fit_slab(
    model: Distribution, pool: int, samples: list[list[np.ndarray]]
) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Fit the first sample of each patch.

    Gives each channel's fit, or None; some of the few varied values in the channels without one; and the
    second samples, side by side.
    """
    patches, spectra = zip(*samples, strict=True)
    fits: list[Any] = []
    spare = [np.zeros(0)]
    for z in range(0, len(patches[0]), pool):
        planes = np.concatenate([patch[z : z + pool] for patch in patches], 1)
        values = np.sort(planes[np.isfinite(planes)]).astype(float)
        varied = informative(values)
        enough = len(varied) >= max(_LEAST_VALUES, _LEAST_SHARE * len(values))
        fits += [fit_sample(model, values) if enough else None] * len(planes)
        spare += [] if enough else [values[:1], varied[:: len(varied) // 64 + 1]]
    return fits, np.concatenate(spare), np.concatenate(spectra, 1)


def _fit_sparse(model: Distribution, values: np.ndarray) -> np.ndarray:
    """One fit for a cube in which no channel varies enough."""
    if not len(values):
        raise CubeflowError("the cube is blank wherever its noise was sampled: trim its blank margins")
    values = np.unique(values)
    return fit_sample(model, values if len(values) > 1 else values + _NOMINAL * (abs(values) or 1e-6))


def joint_likelihood(cube: Any, null: NullHypothesis, *, window: int = 4, tile: Any = None) -> xr.DataArray:
    """How unlikely the spectrum around each voxel is as noise, lazily. Larger is more significant.

    The value is -log10(L / L₀): L is the product of the noise model's densities over the window, and
    L₀ the greatest that it can be. So it has no unit, and 0 is the likeliest noise. Values below a
    channel's mode count as the mode, since emission is positive. Blanks stay blank and do not spread.

    Parameters
    ----------
    cube : cube
    null : NullHypothesis
        From `fit_null`, on a cube with the same channels.
    window : int
        In channels of this cube, starting ``window // 2`` before each voxel.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, on the grid of `cube`.

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((200, 48, 48), [{"x": 30, "y": 20, "z": 104, "flux": 400}])
    >>> binned = cubeflow.rebin(cube, {"z": 10})
    >>> likelihood = cubeflow.joint_likelihood(binned, cubeflow.fit_null(binned))
    >>> best = cubeflow.find_islands(likelihood, cubeflow.likelihood_threshold(likelihood))[0]
    >>> bool(abs(best["x"] - 30) <= 2 and abs(best["y"] - 20) <= 2)
    True
    """
    if not isinstance(null, NullHypothesis):
        raise CubeflowError(f"null must come from fit_null, and is a {type(null).__name__}")
    if (channels := as_cube(cube).shape[0]) != len(null.modes):
        raise CubeflowError(f"null was fitted to {len(null.modes)} channels, and the cube has {channels}")
    check_count(window, "window", 1, 10**4)
    terms: dict[str, Any] = {"null": null, "window": window}
    halo = {"z": window // 2}
    return map_overlap(block_likelihood, cube, halo=halo, with_origin=True, units="", tile=tile, **terms)


def block_likelihood(
    block: np.ndarray, null: NullHypothesis, window: int, origin: Triple, sign: int = 1
) -> np.ndarray:
    """The kernel of `joint_likelihood`. It overwrites the block."""
    for z, plane in enumerate(likelihood_planes(null, window, sign, block, origin)):
        block[z] = plane
    return block


def likelihood_planes(
    null: NullHypothesis, window: int, sign: int, block: np.ndarray, origin: Triple
) -> Iterator[np.ndarray]:
    """The joint likelihood of a block, or of its negative, a plane at a time."""
    z = slice(origin[0], origin[0] + len(block))
    return kernels.likelihood_planes(block, null.model, null.modes[z], null.parameters[z], window, sign)


def likelihood_threshold(likelihood: Any, reject: float = REJECT) -> float:
    """The value that a share `reject` of the voxels do not exceed, on the sample that `fit_null` takes.

    The sample stands for noise. If sources fill much of the field, pass the likelihood of the
    negated cube.

    Parameters
    ----------
    likelihood : cube
        From `joint_likelihood`.
    reject : float
        Between 0 and 1.

    Returns
    -------
    float
        The threshold for `find_islands`.
    """
    if not isinstance(reject, float) or not 0 < reject < 1:
        raise CubeflowError(f"reject must lie between 0 and 1, not {reject!r}")
    voxels = Voxels.of(as_cube(likelihood).data)
    rooms, patches, _ = _sample(voxels, even(voxels.shape[0], _SLAB))
    samples = voxels.map("threshold", partial(_spectra, (_threshold_step(patches),)), rooms, patches)
    return sample_threshold(np.concatenate([spectra for (spectra,) in samples], axis=None), reject)


def sample_threshold(values: np.ndarray, reject: float = REJECT) -> float:
    """`likelihood_threshold` of a sample of the likelihood."""
    values = values[np.isfinite(values)]
    if not len(values):
        raise CubeflowError("the likelihood is blank wherever it was sampled: give a threshold of your own")
    return float(np.quantile(values, reject, method="higher"))

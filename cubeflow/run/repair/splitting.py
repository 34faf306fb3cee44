"""Share the voxels of one mask among galaxies at given positions."""

import numpy as np
import xarray as xr
from scipy import ndimage, special

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import RIGHT, Y, Z, bounds, cut_runs, paint
from cubeflow.radio.masking.groups import MOST_CELLS
from cubeflow.radio.masking.models import Gaussian
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise

_ROUNDS = 30  # of expectation and maximisation
_FIT_CELLS = 2**15  # a larger mask is fitted on a sample


def split_runs(
    cube: xr.DataArray, noise: Noise, runs: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `cut_runs`, where a label is a row of `places`: (z, y, x), of which z may be NaN.

    A Gaussian in (z, y, x) is held at each place, and all are fitted to the emission together. A tilted one
    follows a disc's rotation. Each voxel goes to the one that is brightest there. No saddle is needed, since
    the masks that have one were split by the search.
    """
    box = Box.of(*bounds(runs, np.zeros(len(runs), int))[0])
    binning = int(np.ceil(np.sqrt(box.size / MOST_CELLS)))
    factors, box = np.array([1, binning, binning]), box.coarsen((1, binning, binning))
    grid = Grid.of(noise, tuple(factors.tolist()))
    (values,) = grid.voxels(cube, noise).map("split", lambda read, part, _: read(part), [box])
    beam = np.pad(grid.beam, ((1, 0), (1, 0))) + np.diag([1, 0, 0])
    values = ndimage.gaussian_filter(np.nan_to_num(values), np.sqrt(np.diag(beam)) / 2, mode="constant")

    coarse, inside = runs.copy(), np.zeros(box.shape, "int32")
    coarse[:, Y:RIGHT] //= binning
    coarse[:, RIGHT] = -(-runs[:, RIGHT] // binning)
    paint(coarse, np.ones(len(runs), "int32"), box.start, inside)
    cells, weights = np.argwhere(inside), values[inside > 0]
    # Noise would widen the models, so what lies within its reach has no weight.
    weights = np.maximum(weights - np.sqrt(np.mean(np.append(weights[weights < 0], 0) ** 2)), 0)
    bright = np.flatnonzero(weights) if weights.any() else np.arange(len(cells))
    sample = bright[:: -(-len(bright) // _FIT_CELLS)]
    models = _fit(cells[sample], weights[sample], (places + 0.5) / factors - 0.5 - box.start, beam)
    inside[inside > 0] = np.argmax([model.log_density(cells) for model in models], axis=0)
    return cut_runs(runs, inside, box.start, binning)


def _fit(cells: np.ndarray, weights: np.ndarray, centres: np.ndarray, beam: np.ndarray) -> list[Gaussian]:
    """Each cell starts with the nearest centre, in units of the whole's size."""
    size = np.sqrt(np.diag(Gaussian.of(cells, weights).covariance))
    size[1:] = size[1:].mean()
    offsets = (cells - centres[:, None]) / size
    if np.isnan(centres[:, Z]).any():
        offsets[..., Z] = 0
    shares = np.equal.outer(np.arange(len(centres)), (offsets**2).sum(2).argmin(0))
    for _ in range(_ROUNDS):
        free = [Gaussian.of(cells, weights * share) for share in shares]
        models = [_held_at(centre, model, beam) for centre, model in zip(centres, free, strict=True)]
        shares = special.softmax([model.log_density(cells) for model in models], axis=0)
    return models


def _held_at(centre: np.ndarray, free: Gaussian, beam: np.ndarray) -> Gaussian:
    """The moments about a given centre. A little of the beam keeps a model from shrinking to a point."""
    offset = np.nan_to_num(centre - free.centre)
    return Gaussian(free.flux, free.centre + offset, free.covariance + np.outer(offset, offset) + beam / 8)

"""What the sampler is given, and what it keeps.

An object is a row of marks. The first three are its centre in voxels. Each of the others is a quantile of
its prior, from 0 to 1, so the prior density of the marks is 1 and a symmetric step needs no correction.
"""

import math
from typing import NamedTuple

import numpy as np

from cubeflow.optical.selfi.sampler.kernel import kernel
from cubeflow.optical.selfi.sampler.profiles import INDICES, pixel_grid, sersic_mixtures

MARKS = ("x", "y", "z", "major", "ratio", "angle", "sersic", "sigma", "skew", "scale")
X, Y, Z, MAJOR, RATIO, ANGLE, SERSIC, SIGMA, SKEW, SCALE = range(len(MARKS))
QUANTILES = np.linspace(0, 1, 65)
_N_INDICES = len(INDICES)


class Scene(NamedTuple):
    """The data of one group of objects, with flattened planes, and its likelihood term."""

    data: np.ndarray  # (plane, pixel): values times weights
    weights: np.ndarray  # inverse variances; one plane serves all if spectra are free
    grid: np.ndarray
    psf: np.ndarray
    sersic: np.ndarray
    sums: np.ndarray  # 1'1, 1'y and y'y of each regression: one a plane if spectra are free, else one
    freedom: float  # independent values in a regression, less one for its mean
    free: bool  # each object has a free spectrum, and not a line
    g: float  # of the g-prior on free spectra; infinite for the paper's posterior
    positive: bool
    heard: bool  # False turns the likelihood off
    aspect: float  # of a pixel: its side along x over that along y


class Prior(NamedTuple):
    """The law of a configuration, and where births are proposed."""

    allowed: np.ndarray  # (z, y, x): the voxels that may hold a centre; one plane if spectra are free
    births: np.ndarray  # the cumulative chance of each flattened voxel, from 0 to 1
    log_count: np.ndarray  # the log density of n objects, per voxel to the n; its length caps n
    overlap: float  # the hard core: the greatest cosine between two objects
    tables: np.ndarray  # (mark, quantile): the value of each mark at `QUANTILES`


class State(NamedTuple):
    """Slots for objects. The sampler lists those that are alive, and builds proposals in the rest."""

    marks: np.ndarray
    images: np.ndarray  # (slot, pixel), of unit flux
    lines: np.ndarray  # (slot, plane), of unit flux
    spans: np.ndarray  # the pixels and the planes that each reaches
    norms: np.ndarray
    gram: np.ndarray  # cosines between slots
    projections: np.ndarray  # (slot, 1 + regressions): t'1, then t'y, for t of unit norm
    noise: np.ndarray  # the mean and the variance of each regression
    factor: np.ndarray  # scratch: the Cholesky factor
    solved: np.ndarray  # scratch: the projections, solved by it
    amplitudes: np.ndarray  # scratch: each amplitude's mean and variance in the first regression, and a spare
    product: np.ndarray  # scratch: an image


def make_scene(
    values: np.ndarray,
    weights: np.ndarray,
    psf: np.ndarray,
    *,
    g: float | None = None,
    positive: bool = True,
    correlation: float = 1.0,
    outside: float = 0.0,
    aspect: float = 1.0,
) -> Scene:
    """A scene of (z, y, x) values, whose objects have lines or, given `g`, free spectra.

    Correlated noise makes `correlation` voxels worth one. The rest of the field adds `outside` values of
    mean 0 and variance 1 to each regression.
    """
    free, pixels, grid = g is not None, values[0].size, pixel_grid(*values.shape[1:])
    weights = (weights / correlation).astype("float32").reshape(-1, pixels)
    values = values.astype("float32", copy=False).reshape(-1, pixels)
    data = values * weights
    squares = np.einsum("zp,zp->z", data, values, dtype=float)
    if free:
        ones = np.full(len(data), weights.sum(dtype=float) + outside)
        sums = np.array([ones, data.sum(1, dtype=float), squares + outside])
    else:
        sums = np.array([[1.0], [0.0], [squares.sum() + outside]])  # a line's baseline is known to be 0
    freedom = float(np.count_nonzero(weights) / correlation + outside - free)
    return Scene(
        data,
        weights,
        grid,
        psf,
        sersic_mixtures(),
        sums,
        freedom,
        free,
        float(g or 0),
        positive,
        True,
        aspect,
    )


def make_prior(
    allowed: np.ndarray, births: np.ndarray, log_count: np.ndarray, overlap: float, **tables: np.ndarray
) -> Prior:
    """A prior with the given values of `major ratio sigma skew scale` at `QUANTILES`."""
    table = np.ones((len(MARKS), len(QUANTILES)))
    table[ANGLE] = np.pi * QUANTILES
    for name, values in tables.items():
        table[MARKS.index(name)] = values
    cumulative = np.concatenate([[0], np.cumsum(births, dtype=float)])
    allowed, log_count = np.ascontiguousarray(allowed, bool), np.asarray(log_count, float) - log_count[0]
    return Prior(allowed, cumulative / cumulative[-1], log_count, float(overlap), table)


def make_state(scene: Scene, slots: int) -> State:
    """Empty slots, and noise of mean 0 and variance 1."""
    (planes, pixels), regressions = scene.data.shape, scene.sums.shape[1]
    return State(
        marks=np.zeros((slots, len(MARKS))),
        images=np.zeros((slots, pixels), "float32"),
        lines=np.ones((slots, planes)),
        spans=np.zeros((slots, 4), "int64"),
        norms=np.ones(slots),
        gram=np.eye(slots),
        projections=np.zeros((slots, 1 + regressions)),
        noise=np.repeat([[0.0], [1.0]], regressions, 1),
        factor=np.zeros((slots, slots)),
        solved=np.zeros((slots, 1 + regressions)),
        amplitudes=np.zeros((3, slots)),
        product=np.zeros(pixels, "float32"),
    )


@kernel
def value(table: np.ndarray, quantile: float) -> float:
    """A mark's value, from its row of `Prior.tables`."""
    place = quantile * (len(table) - 1)
    below = min(int(place), len(table) - 2)
    return table[below] + (place - below) * (table[below + 1] - table[below])


@kernel
def ellipse_of(tables: np.ndarray, marks: np.ndarray) -> tuple[float, float, float, float, float]:
    """The argument of `draw_ellipse`. Neither axis is below the least that the prior allows."""
    major = value(tables[MAJOR], marks[MAJOR])
    minor = max(major * value(tables[RATIO], marks[RATIO]), tables[MAJOR, 0])
    return marks[X], marks[Y], major, minor, value(tables[ANGLE], marks[ANGLE])


@kernel
def index_of(marks: np.ndarray) -> int:
    """Which of `INDICES` an object has."""
    return min(int(marks[SERSIC] * _N_INDICES), _N_INDICES - 1)


@kernel
def voxel_of(allowed: np.ndarray, marks: np.ndarray) -> int:
    """The flat index of the voxel that holds an object's centre, or -1 if the prior forbids the object."""
    for mark in range(MAJOR, len(marks)):
        if not 0 <= marks[mark] <= 1:
            return -1
    nz, ny, nx = allowed.shape
    x, y, z = math.floor(marks[X] + 0.5), math.floor(marks[Y] + 0.5), math.floor(marks[Z] + 0.5)
    if x < 0 or x >= nx or y < 0 or y >= ny or z < 0 or z >= nz or not allowed[z, y, x]:
        return -1
    return (z * ny + y) * nx + x

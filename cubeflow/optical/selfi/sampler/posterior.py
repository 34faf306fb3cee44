"""The two likelihood terms, with the amplitudes integrated out, and the Gibbs step for the noise.

Objects are columns t of unit norm in T, and G = T'T. Each regression is y = m 1 + T w + e, with
e ~ N(0, s² I) and w ~ N(0, s² Λ). With A = G + 1/Λ = CC' and r = y - m 1,

    log p(y) = -(M/2) log s² - (r'r - |T'r / C|²) / (2 s²) - log det(Λ A) / 2.

Free spectra: each plane is a regression, t is an image, and Λ = g / G. The paper's posterior has an
infinite g and drops the determinant. Lines: the cutout is one regression, t is an image times a line,
and Λ holds the square of each object's `scale`.
"""

import math

import numpy as np

from cubeflow.optical.selfi.sampler.kernel import kernel
from cubeflow.optical.selfi.sampler.profiles import dot, draw_ellipse, draw_line
from cubeflow.optical.selfi.sampler.scene import (
    SCALE,
    SIGMA,
    SKEW,
    Prior,
    Scene,
    State,
    Z,
    ellipse_of,
    index_of,
    value,
)

_LEAST_PIVOT = 1e-4  # the hard core bounds only pairs, and three objects may still be degenerate


@kernel
def _inner(weights: np.ndarray, state: State, i: int, j: int) -> float:
    spans, product = state.spans, state.product
    a, b = max(spans[i, 0], spans[j, 0]), min(spans[i, 1], spans[j, 1])
    first, last = max(spans[i, 2], spans[j, 2]), min(spans[i, 3], spans[j, 3])
    if a >= b or first >= last:
        return 0.0
    one, other, both = state.images[i][a:b], state.images[j][a:b], product[a:b]
    for p in range(b - a):
        both[p] = one[p] * other[p]
    total = 0.0
    for z in range(first, last):
        total += state.lines[i, z] * state.lines[j, z] * dot(both, weights[z][a:b])
    return total


@kernel
def place(scene: Scene, prior: Prior, state: State, slot: int, others: np.ndarray, twin: int) -> float:
    """Draw the object in a slot, and project the data and the `others` on it.

    `twin` is a slot that has the same ellipse, or -1. Gives the object's greatest cosine with the others,
    or infinity if it covers no data.
    """
    marks, tables, spans, image = state.marks[slot], prior.tables, state.spans[slot], state.images[slot]
    if twin < 0:
        ellipse, sersic = ellipse_of(tables, marks), scene.sersic[index_of(marks)]
        a, b = draw_ellipse(image, scene.grid, ellipse, sersic, scene.psf, scene.aspect)
    else:
        a, b, drawn = state.spans[twin, 0], state.spans[twin, 1], state.images[twin]
        for p in range(len(image)):
            image[p] = drawn[p]
    first, last = 0, 1
    if not scene.free:
        sigma, skew = value(tables[SIGMA], marks[SIGMA]), value(tables[SKEW], marks[SKEW])
        first, last = draw_line(state.lines[slot], marks[Z], sigma, skew)
    spans[0], spans[1], spans[2], spans[3] = a, b, first, last
    norm = state.norms[slot] = math.sqrt(_inner(scene.weights, state, slot, slot))
    if not norm > 0:
        return math.inf
    greatest = 0.0
    for other in others:
        cosine = _inner(scene.weights, state, slot, other) / (norm * state.norms[other])
        state.gram[slot, other] = state.gram[other, slot] = cosine
        greatest = max(greatest, cosine)
    row, part = state.projections[slot], image[a:b]
    if scene.free:
        row[0] = dot(part, scene.weights[0][a:b]) / norm
        for z in range(len(scene.data)):
            row[1 + z] = dot(part, scene.data[z][a:b]) / norm
    else:
        row[1] = 0
        for z in range(first, last):
            row[1] += state.lines[slot, z] * dot(part, scene.data[z][a:b]) / norm
    return greatest


@kernel
def explain(scene: Scene, prior: Prior, state: State, slots: np.ndarray, fit: np.ndarray) -> float:
    """Put in `fit` what the objects leave of `scene.sums`, and give the terms that are free of the noise."""
    factor, solved, regressions = state.factor, state.solved, fit.shape[1]
    widen = 1 + 1 / scene.g if scene.free else 1.0
    for row in range(3):
        for z in range(regressions):
            fit[row, z] = scene.sums[row, z]
    charge = 0.0
    for i in range(len(slots)):
        for z in range(1 + regressions):
            solved[i, z] = state.projections[slots[i], z]
        scale = math.inf if scene.free else value(prior.tables[SCALE], state.marks[slots[i], SCALE])
        pivot = widen + 1 / scale**2
        for j in range(i):
            entry = widen * state.gram[slots[i], slots[j]]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            entry = factor[i, j] = entry / factor[j, j]
            pivot -= entry**2
            for z in range(1 + regressions):
                solved[i, z] -= entry * solved[j, z]
        if not pivot > _LEAST_PIVOT:
            return -math.inf
        root = factor[i, i] = math.sqrt(pivot)
        for z in range(1 + regressions):
            solved[i, z] /= root
        for z in range(regressions):
            fit[0, z] -= solved[i, 0] ** 2
            fit[1, z] -= solved[i, 0] * solved[i, 1 + z]
            fit[2, z] -= solved[i, 1 + z] ** 2
        if not scene.free:
            charge -= math.log(scale * root)
        elif scene.g < math.inf:
            charge -= regressions * math.log(1 + scene.g) / 2
    signs = _solve_amplitudes(factor, solved, len(slots), state.amplitudes)
    return charge + signs if scene.positive else charge


@kernel
def _solve_amplitudes(factor: np.ndarray, solved: np.ndarray, n: int, out: np.ndarray) -> float:
    """The first regression's amplitudes. Gives Σ log 2Φ(mean / error), which makes their prior one-sided."""
    column, total = out[2], 0.0
    for j in range(n):
        mean = variance = 0.0
        for i in range(j, n):  # column j of the inverse of C
            entry = 1.0 if i == j else 0.0
            for k in range(j, i):
                entry -= factor[i, k] * column[k]
            column[i] = entry / factor[i, i]
            mean += column[i] * solved[i, 1]
            variance += column[i] ** 2
        out[0, j], out[1, j] = mean, variance
        total += math.log(math.erfc(-mean / math.sqrt(2 * variance)))
    return total


@kernel
def misfit(fit: np.ndarray, noise: np.ndarray) -> float:
    """Σ r'Qr / (2 s²): the part of the log likelihood that depends on both objects and noise, negated."""
    total = 0.0
    for z in range(fit.shape[1]):
        mean = noise[0, z]
        total += (fit[2, z] - 2 * mean * fit[1, z] + mean**2 * fit[0, z]) / (2 * noise[1, z])
    return total


@kernel
def _left(fit: np.ndarray, z: int) -> float:
    return max(fit[2, z] - fit[1, z] ** 2 / fit[0, z], 1e-12)


@kernel
def marginal(fit: np.ndarray, freedom: float) -> float:
    """The same part of the log likelihood with the noise integrated out, so that states can be ranked."""
    total = fit.shape[1] * math.log(fit[0, 0])
    for z in range(fit.shape[1]):
        total += freedom * math.log(_left(fit, z))
    return -total / 2


@kernel
def draw_noise(fit: np.ndarray, freedom: float, noise: np.ndarray, rng: np.random.Generator) -> None:
    """A Gibbs step, under priors flat in m and in log s: s² with m integrated out, and then m."""
    for z in range(fit.shape[1]):
        noise[1, z] = _left(fit, z) / (2 * rng.standard_gamma(freedom / 2))
        noise[0, z] = fit[1, z] / fit[0, z] + math.sqrt(noise[1, z] / fit[0, z]) * rng.standard_normal()

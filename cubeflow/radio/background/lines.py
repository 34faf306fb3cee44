"""Tell the lines in a spectrum from its baseline, by which explanation costs less.

Costs are -2 log likelihood, with the price of each free parameter added. Weights are inverse variances.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.radio.background.tuning import LINE_CONTRAST, LINE_COST


@jit
def find_lines(values: np.ndarray, weights: np.ndarray, widest: int) -> tuple[np.ndarray, float]:
    """The sign of the line in each sample, or 0, and the cost of that division, the least of all.

    A line is a window with a mean and a scatter of its own. Dynamic programming tries every set of them.
    """
    count = len(values)
    costs, widths = np.zeros(count + 1), np.zeros(count + 1, np.int64)
    for stop in range(1, count + 1):
        costs[stop] = costs[stop - 1] + weights[stop - 1] * values[stop - 1] ** 2
        weight = total = squares = used = 0.0
        for start in range(stop - 1, max(stop - widest, 0) - 1, -1):
            weight += weights[start]
            total += weights[start] * values[start]
            squares += weights[start] * values[start] ** 2
            used += weights[start] > 0
            if squares - used + min(used, LINE_COST) / 2 < LINE_COST:
                continue
            signal = total**2 / weight
            scatter = max(squares - signal, LINE_CONTRAST**2 * signal + used) / used
            cost = costs[start] + LINE_COST + (squares - signal) / scatter
            if cost < costs[stop]:
                cost += used * np.log(scatter) + np.log1p(signal)
            if cost < costs[stop]:
                costs[stop], widths[stop] = cost, stop - start
    signs, stop = np.zeros(count), count
    while stop > 0:
        start = stop - widths[stop]
        signs[start:stop] = np.sign(values[start:stop].sum())
        stop = min(start, stop - 1)
    return signs, costs[count]


@jit
def with_wings(lines: np.ndarray) -> np.ndarray:
    """1 on each run of values other than zero, and for a third of its length on either side; else 0."""
    wide, start = np.zeros(len(lines)), 0
    for stop in range(1, len(lines) + 1):
        if not lines[stop - 1]:
            start = stop
        elif stop == len(lines) or not lines[stop]:
            wing = (stop - start + 2) // 3
            wide[max(start - wing, 0) : stop + wing] = 1
    return wide


@jit
def _least_squares(
    values: np.ndarray, weights: np.ndarray, shapes: np.ndarray, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of one or two shapes, zero where the weights leave them open, and the residuals."""
    a = b = c = p = q = 0.0
    for at in range(len(values)):
        weight, first, last = weights[at] * (left_out[at] == 0), shapes[0, at], shapes[-1, at]
        a, b, c = a + weight * first**2, b + weight * first * last, c + weight * last**2
        p, q = p + weight * first * values[at], q + weight * last * values[at]
    coefficients, rest = np.zeros(len(shapes)), values.copy()
    if a * c - b * b > 1e-9 * a * c:
        coefficients[0], coefficients[-1] = (
            (c * p - b * q) / (a * c - b * b),
            (a * q - b * p) / (a * c - b * b),
        )
    elif a > 0:
        coefficients[0] = p / a
    for shape in range(len(shapes)):
        for at in range(len(values)):
            rest[at] -= coefficients[shape] * shapes[shape, at]
    return coefficients, rest


@jit
def fit_between_lines(
    values: np.ndarray, weights: np.ndarray, shapes: np.ndarray, widest: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit one or two `shapes` and the lines together. Gives the coefficients, then as `find_lines`.

    A line may fill most of the band, so the fit starts in turn from all of it, both ends, and each end.
    """
    count, end = len(values), max(len(values) // 8, 1)
    best, lines, least = np.zeros(len(shapes)), np.zeros(count), np.inf
    for start, stop in (0, 0), (end, count - end), (2 * end, count), (0, count - 2 * end):
        signs = np.zeros(count)
        signs[start:stop] = 1
        for _ in range(2):
            coefficients, rest = _least_squares(values, weights, shapes, signs)
            signs, cost = find_lines(rest, weights, widest)
            if cost < least:
                best, lines, least = coefficients, signs, cost
            if start == stop and not signs.any():
                return best, lines, least
    wide = with_wings(lines)
    if count - wide.sum() > 2 * len(shapes):
        best = _least_squares(values, weights, shapes, wide)[0]
    return best, lines, least


def line_free(values: np.ndarray, weights: np.ndarray, shape: np.ndarray, widest: int) -> np.ndarray:
    """Where a spectrum that may hold some multiple of `shape` holds no line."""
    _, signs, cost = fit_between_lines(values, weights, shape[None], widest)
    if not signs.any():
        return signs == 0
    alone, cost_alone = find_lines(values, weights, widest)
    signs = alone if cost_alone < cost + LINE_COST else signs
    wide = with_wings(signs)
    return (signs if wide.all() else wide) == 0

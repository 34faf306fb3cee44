"""Small least-squares fits, thousands of which would be slow through a general optimiser."""

from collections.abc import Callable

import numpy as np

_ROUNDS = 12


def fit_shape(
    model: Callable[[np.ndarray], np.ndarray],
    data: np.ndarray,
    start: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    steps: np.ndarray,
    others: np.ndarray | None = None,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit amplitude × model(p) + a sum of the rows of `others` to data of unit noise, by Gauss-Newton.

    p has a Gaussian `prior` of (means, σ), and moves by at most `steps` at a time. Gives the amplitude,
    p, and the errors of p.
    """
    basis = np.zeros((len(data), 0)) if others is None else np.linalg.qr(others.T)[0]

    def evaluate(p: np.ndarray) -> np.ndarray:
        values = model(p)
        return values - basis @ (basis.T @ values)

    p, (means, spreads), damping, last = np.array(start, float), prior, 1.0, np.zeros(len(start))
    for _ in range(_ROUNDS):
        shape = evaluate(p)
        norm = shape @ shape + 1e-300
        amplitude = shape @ data / norm
        slopes = np.array([(evaluate(p + nudge) - shape) for nudge in np.diag(0.01 * steps)])
        slopes *= max(amplitude, 0) / (0.01 * steps[:, None])
        slopes -= np.outer(slopes @ shape / norm, shape)
        covariance = np.linalg.inv(slopes @ slopes.T + np.diag(spreads**-2.0))
        move = covariance @ (slopes @ data + (means - p) / spreads**2) / steps
        damping *= 0.6 if move @ last < 0 else 1
        errors, last = np.sqrt(np.diag(covariance)), move
        p += damping * steps * move / max(abs(move).max(), 1)
        if (damping * abs(move) < np.maximum(0.1 * errors / steps, 0.01)).all():
            break
    return float(amplitude), p, errors

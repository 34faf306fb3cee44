"""Judge a network on examples that it is not trained on."""

import numpy as np

from cubeflow.radio.networks import runtime as onnx
from cubeflow.radio.networks.train.examples import SCALES, Examples

_HELD_OUT = 0.15
_MOST = 5000


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """The examples to train on, and the rest."""
    held = np.random.default_rng(seed).random(len(examples.real)) < min(_HELD_OUT, _MOST / len(examples.real))
    held[np.flatnonzero(examples.real)[:2]] = True, False  # each part needs a galaxy

    def part(rows: np.ndarray) -> Examples:
        return Examples._make(
            [*(each[rows] for each in examples[:4]), *(each[rows[examples.real]] for each in examples[4:])]
        )

    return part(~held), part(held)


def figures(kind: str, model: bytes, examples: Examples) -> dict[str, float]:
    """The classifier's log loss, or the regressor's median flux over the truth and median error in it."""
    if kind == "classifier":
        odds = (
            examples.prior
            + onnx.run(model, {"fine": examples.fine / SCALES, "features": examples.features})[:, 0]
        )
        return {"log_loss": round(float(np.logaddexp(0, np.where(examples.real, -odds, odds)).mean()), 4)}
    inputs = {"fine": examples.fine[examples.real] / SCALES, "coarse": examples.coarse / SCALES}
    misses = (
        onnx.run(model, inputs | {"features": examples.features[examples.real]})[:, 0]
        - examples.targets[:, 0]
    )
    return {
        "flux_ratio": float(f"{np.exp(np.median(misses)):.3g}"),
        "flux_error": round(float(np.median(abs(misses))), 3),
    }

"""Sets that merge, for compiled kernels. Other code takes SciPy's connected_components."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def root_of(parents: np.ndarray, at: int) -> int:
    """The label of a set in a union-find forest. Paths are halved on the way."""
    while parents[at] != at:
        parents[at] = parents[parents[at]]
        at = parents[at]
    return at

"""White noise that is seeded by position, so that any box can be made alone."""

import numpy as np

from cubeflow.core.boxes import Box

_CELL = (16, 64, 64)


def white_noise(box: Box, seed: int) -> np.ndarray:
    """Independent values of unit variance."""
    white = np.empty(box.shape, "float32")
    for index, cell in box.cells(_CELL):
        rng = np.random.default_rng([seed, *(i % 2**32 for i in index)])
        part = cell.clip(box)
        planes = part.stop[0] - cell.start[0]  # the stream need not run past the last one wanted
        white[part.within(box)] = rng.standard_normal((planes, *_CELL[1:]), "float32")[part.within(cell)]
    return white

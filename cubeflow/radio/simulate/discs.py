"""Discs through the beam. Each is drawn in a stamp of its own, so empty sky costs nothing."""

from collections.abc import Iterator

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import correlate
from cubeflow.core.numerics.render import RIM, add_discs, boxes_touching


def disc_reach(discs: np.ndarray) -> np.ndarray:
    """How far each disc extends along (z, y, x), before the beam."""
    sky = 1.1 * RIM * discs["radius"] + 2
    return np.array([1.3 * abs(discs["speed"]) + 4 * discs["dispersion"] + 2, sky, sky]).T


class DiscLight:
    """Called with a box, it gives the part of it that each disc lights, and that light."""

    def __init__(self, discs: np.ndarray, response: tuple[np.ndarray, np.ndarray]) -> None:
        self.discs, self.response, self.margin = discs, response, (0, *[response[0].shape[1] // 2] * 2)
        centres, reach = np.column_stack([discs[axis] for axis in "zyx"]), disc_reach(discs) + self.margin
        self.bounds = np.stack([np.floor(centres - reach), np.ceil(centres + reach) + 1], axis=1)

    def __call__(self, box: Box) -> Iterator[tuple[Box, np.ndarray]]:
        wider = box.grow(self.margin)
        for at in boxes_touching(self.bounds, box.start, box.stop):
            drawn = Box.of(*self.bounds[at]).clip(wider)
            stamp, part = np.zeros(drawn.shape, "float32"), drawn.clip(box)
            add_discs(stamp, drawn.start, self.discs[at : at + 1])
            yield part, correlate(stamp, *self.response, out=stamp)[part.within(drawn)]

"""Memory that the tasks of one stage use in turn."""

import math
import threading
from typing import Any

import numpy as np


class Scratch(threading.local):
    """One array for each thread, which lasts as long as the stage that holds this.

    A large array comes fresh from the system, and its first use takes longer than cleaning its voxels.
    """

    _held = np.empty(0, "float32")

    def array(self, *shape: int) -> np.ndarray:
        """Uninitialised, and the thread's own until it asks again."""
        if len(self._held) < (size := math.prod(shape)):
            self._held = np.empty(size, "float32")
        return self._held[:size].reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()

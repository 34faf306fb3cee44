"""Voxels of an optical cube that hold a number but no data: fill values, and cosmic rays."""

from dataclasses import dataclass

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import moffat


def spike_contrast(noise: OpticalNoise) -> float:
    """How far a voxel may stand above those around it: a point source's fall, squared and doubled."""
    fwhm, beta = noise.moffat(np.arange(noise.shape[0]))
    distances2 = np.array([0, noise.sampling.sides.max() ** 2])
    peak, beside = moffat(distances2, fwhm.min() * noise.sharpest, beta[fwhm.argmin()])
    return float(2 * (peak / beside) ** 2)


def spikes_in(spikes: np.ndarray, box: Box) -> np.ndarray:
    """The rows of (z, y, x), in rising z, that lie in a box."""
    spikes = spikes[slice(*np.searchsorted(spikes[:, 0], (box.start[0], box.stop[0])))]
    return spikes[((spikes >= box.start) & (spikes < box.stop)).all(1)]


def without_flaws(data: Voxels, fill: float | None, spikes: np.ndarray | None = None) -> Voxels:
    """With NaN in place of the value `fill`, and at the `spikes`."""
    spikes = np.empty((0, 3), int) if spikes is None else spikes
    return data if fill is None and not len(spikes) else data.then(_Blanked(data.reader, fill, spikes))


@dataclass(eq=False)
class _Blanked(BlockReader):
    data: BlockReader
    fill: float | None
    spikes: np.ndarray

    def __post_init__(self) -> None:
        self.shape = self.data.shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self.data.read(box, chunks).astype(self.dtype, copy=False)
        if self.fill is not None:
            block[block == self.fill] = np.nan
        block[*(spikes_in(self.spikes, box) - box.start).T] = np.nan
        return block

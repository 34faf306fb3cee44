"""Voxels of an optical cube that hold a number but no data: fill values, and cosmic rays."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.tuning import NOISE


def spike_contrast(noise: OpticalNoise) -> float:
    """How far a voxel may stand above those around it: a point source's fall, squared and doubled."""
    fwhm, beta = noise.moffat(np.arange(noise.shape[0]))
    distances2 = np.array([0, noise.sampling.sides.max() ** 2])
    peak, beside = moffat(distances2, fwhm.min() * noise.sharpest, beta[fwhm.argmin()])
    return float(2 * (peak / beside) ** 2)


def fading_planes(sigma: np.ndarray) -> np.ndarray | None:
    """Where frames that were padded with zeros were resampled, their noise fades with their data.

    The planes beside those are partly padding, and ring.
    """
    live, dead = sigma > 0, np.zeros(len(sigma), bool)
    dead[live] = sigma[live] < NOISE.fading * ndimage.median_filter(
        sigma[live], min(151, live.sum()), mode="mirror"
    )
    return ndimage.maximum_filter1d(dead, 15) if dead.any() else None


def spikes_in(spikes: np.ndarray, box: Box) -> np.ndarray:
    """The rows of (z, y, x), in rising z, that lie in a box."""
    spikes = spikes[slice(*np.searchsorted(spikes[:, 0], (box.start[0], box.stop[0])))]
    return spikes[((spikes >= box.start) & (spikes < box.stop)).all(1)]


def without_flaws(
    data: Voxels, fill: float | None, spikes: np.ndarray | None = None, dead: np.ndarray | None = None
) -> Voxels:
    """With NaN in place of the value `fill`, at the `spikes`, and in the planes that are `dead`."""
    spikes = np.empty((0, 3), int) if spikes is None else spikes
    if fill is None and dead is None and not len(spikes):
        return data
    return data.then(_Blanked(data.reader, fill, spikes, dead))


@dataclass(eq=False)
class _Blanked(BlockReader):
    data: BlockReader
    fill: float | None
    spikes: np.ndarray
    dead: np.ndarray | None

    def __post_init__(self) -> None:
        self.shape = self.data.shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self.data.read(box, chunks).astype(self.dtype, copy=False)
        if self.fill is not None:
            block[block == self.fill] = np.nan
        if self.dead is not None:
            block[self.dead[box.slices[0]]] = np.nan
        block[*(spikes_in(self.spikes, box) - box.start).T] = np.nan
        return block

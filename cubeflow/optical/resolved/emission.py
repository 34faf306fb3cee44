"""The emission that is connected to a line, by smoothing and clipping as in a radio cube."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.mask_runs import join_runs, labels_at, to_runs
from cubeflow.core.numerics.filters import FWHM, gaussian_taps
from cubeflow.detection.cutouts import grow_cutouts, holding
from cubeflow.detection.smooth_and_clip import smooth_and_clip
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.tuning import RESOLVED

_TILE = (128, 400, 400)  # fixed, so that no mask depends on the memory available


@dataclass(frozen=True)
class Clipper:
    """Smooths and clips a "weighted" cube."""

    scales: list[tuple[np.ndarray, list[int], np.ndarray]]  # sky taps, widths, and gains by (width, z)
    scatter: Scatter

    @classmethod
    def of(cls, noise: OpticalNoise, scatter: Scatter) -> Self:
        kms, weights, scales = noise.sampling.usual_kms, plane_weights(noise), []
        widths = sorted({2 * round(width / kms / 2) + 1 for width in RESOLVED.widths_kms})
        windows = [sliding_window_view(np.pad(weights, width // 2), width) for width in widths]
        along = np.sqrt([noise.variance_of_sum(each, (0,)) for each in windows]) + 1e-6
        for size, clip in RESOLVED.scales:
            taps = gaussian_taps(size * scatter.filters.fwhm / FWHM)
            across = np.sqrt(noise.variance_of_sum(np.outer(taps, taps), (1, 2)))
            # What is left of a sky line is smooth, so it counts for more on a larger scale.
            residual = np.sqrt(1 + noise.strength * (size > 1))
            scales.append((taps, widths, (1 / (clip * across * along * residual)).astype("float32")))
        return cls(scales, scatter)

    @property
    def halo(self) -> Triple:
        taps, widths, _ = self.scales[-1]
        return max(widths), len(taps) // 2, len(taps) // 2

    def runs(self, read: ReadBox, box: Box, core: Box) -> np.ndarray:
        (planes, *sky), block = box.slices, read(box)
        middle = (core.start[0] + core.stop[0]) // 2
        block *= self.scatter.coverage[-1][*sky] / self.scatter.local(middle, *sky, size=-1)
        mask = smooth_and_clip(
            block, [(taps, widths, gains[:, planes].copy()) for taps, widths, gains in self.scales]
        )
        return to_runs(mask[core.within(box)], core.start)


def connected_emission(
    cube: xr.DataArray, noise: OpticalNoise, scatter: Scatter, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs that are connected to rows of (z, y, x), the mask that each run is in, and each seed's."""
    clipper, whole = Clipper.of(noise, scatter), Box.whole(noise.shape)
    places = seeds.round().clip(0, np.subtract(noise.shape, 1)).astype("int32")
    reach = np.array([1, *np.ceil(scatter.filters.fwhm / 2 / noise.stretch)], int)
    boxes = [Box.of(place, place + 1).grow(reach.tolist()).clip(whole) for place in places]
    cores = np.concatenate([to_runs(np.ones(box.shape, bool), box.start) for box in boxes])
    anchors, margin = np.column_stack([places, places[:, 2] + 1]), reach * 6
    emission, _ = grow_cutouts(cleaned(cube, noise, "weighted"), clipper, anchors, cores, margin, _TILE)
    runs, labels, _ = join_runs(np.concatenate([emission, cores]))
    runs, labels = holding(labels_at(runs, labels, places), runs, labels)
    return runs, labels, labels_at(runs, labels, places)

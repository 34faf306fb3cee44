"""Seeds for emission that is too diffuse for the templates of the search, or that lies under a quasar."""

from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.resolved.cutout import Cutout
from cubeflow.optical.tuning import RESOLVED, SEARCH


def glows_around(cube: xr.DataArray, noise: OpticalNoise, lines: np.ndarray) -> np.ndarray:
    """The (z, y, x, snr) of the brightest glow around each (z, y, x) of a subtracted source's lines."""
    reach = np.ceil(RESOLVED.around_point * noise.moffat(noise.shape[0] // 2)[0] / noise.stretch)
    boxes = [
        Box.of((0, *at), (noise.shape[0], *(at + 1))).grow((0, *reach)).clip(Box.whole(noise.shape))
        for at in lines[:, 1:].round().clip(0, np.subtract(noise.shape[1:], 1))
    ]
    return np.reshape(
        cleaned(cube, noise, "pair").map("glows", partial(_glow, noise), boxes, list(lines)), (-1, 4)
    )


def _glow(noise: OpticalNoise, read: ReadBox, box: Box, place: np.ndarray) -> np.ndarray:
    line = Cutout.read(read, noise, box, place[0], 2 * RESOLVED.widest_kms)
    y, x = np.ogrid[box.slices[1:]]
    # No PSF is good enough for the core.
    beyond = noise.distance(y - place[1], x - place[2]) > line.seeing
    mean, error = line.smoothed(line.values * beyond, line.sigma**2 * beyond, RESOLVED.scales[1][0])
    width = max(RESOLVED.widths_kms[1] / line.kms, 1)
    snr = ndimage.gaussian_filter1d(mean / np.where(error > 0, error, np.inf), width / 3, axis=0)
    # What is left of the point source swings both ways, so the deepest trough stands for a few σ.
    snr *= SEARCH.deepest_trough / max(-snr.min(), 1e-30)
    snr *= abs(line.velocity) < RESOLVED.widest_kms
    return np.array([*np.add(np.unravel_index(snr.argmax(), snr.shape), line.box.start), snr.max()])

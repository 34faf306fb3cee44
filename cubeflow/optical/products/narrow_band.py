"""Images of the emission lines in an optical cube."""

from functools import partial

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.line_list import REST
from cubeflow.core.sky_positions import column
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.noise.model import OpticalNoise


def line_windows(lines: Table, noise: OpticalNoise) -> np.ndarray:
    """Each line's first plane and its last plus one: a FWHM to either side, of both members of a doublet."""
    sampling, z = noise.sampling, column(lines, "z")
    members = [REST.get(str(name), (1.0,)) for name in lines["name"]]
    spread = np.array([each[-1] / each[0] - 1 for each in members]) * sampling.at(sampling.wavelength, z) / 2
    fwhm = np.fmax(column(lines, "fwhm", u.AA), sampling.at(sampling.lsf, z))
    half = (fwhm + spread) / abs(sampling.at(sampling.step, z))
    first = np.clip((z - half).round(), 0, noise.shape[0] - 1)
    return np.column_stack([first, np.clip((z + half).round() + 1, first + 1, noise.shape[0])]).astype(int)


def narrow_bands(cube: xr.DataArray, noise: OpticalNoise, boxes: list[Box]) -> list[np.ndarray]:
    """For each box, the sum over its planes without continuum and sky, and its error, in the unit × Å."""
    # Neighbouring planes are correlated.
    gains = [noise.variance_of_sum(np.ones(box.shape[0]), (0,)) / box.shape[0] for box in boxes]
    add = partial(_sum, abs(noise.sampling.step))
    return cleaned(cube, noise, "pair").map("narrow bands", add, boxes, gains) if boxes else []


def _sum(steps: np.ndarray, read: ReadBox, box: Box, gain: float) -> np.ndarray:
    residual, inverse = (np.asarray(each, float) for each in read(box))
    step, good = steps[box.slices[0], None, None], inverse > 0
    variance = np.divide(step, inverse, out=np.zeros(box.shape), where=good) ** 2
    return np.where(good.any(0), [(step * residual).sum(0), np.sqrt(gain * variance.sum(0))], np.nan)

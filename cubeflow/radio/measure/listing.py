"""Choose the sources that the catalogue lists, and measure them."""

import logging
from dataclasses import replace

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.detection.finder import Accepted
from cubeflow.radio.lines.line_list import line_at
from cubeflow.radio.measure.sidelobes import beam_responses
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.networks.cutouts import unsuitable
from cubeflow.radio.networks.predict import regress_peaks
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.options import RadioOptions


def listed_sources(
    cube: xr.DataArray, masks: Masks, noise: Noise, options: RadioOptions, accepted: Accepted | None
) -> tuple[Table, Masks]:
    """The catalogue and masks of the sources that reach `min_reliability`, or were accepted by eye."""
    masks = replace(masks, peaks=beam_responses(cube, masks, noise, options["psf"]))
    if accepted is None:  # so the weaker ones need no measuring
        masks = masks.select(masks.peaks["reliability"] >= options["min_reliability"])
    if options["networks"] and not unsuitable(Geometry.of(cube)):
        masks = replace(masks, peaks=regress_peaks(cube, masks.peaks, noise, models=options["models"]))
    if len(masks) and (rest := Geometry.of(cube).rest_hz) and line_at(rest) is None:
        logging.getLogger("cubeflow").warning(
            "the rest frequency, %.6g GHz, is no line that cubeflow knows: velocities count from it, and "
            "redshifts are masked unless two lines agree (`cubeflow lines` lists the choices)",
            rest / 1e9,
        )
    listed = np.asarray(masks.peaks["reliability"] >= options["min_reliability"])
    catalog = measure_sources(cube, kept := masks.select(listed), noise)
    if accepted is None or listed.all() or (lost := accepted.absent_from(catalog)) is None:
        return catalog, kept
    listed[~listed] = lost.among(measure_sources(cube, masks.select(~listed), noise))
    if listed.sum() == len(catalog):
        return catalog, kept
    return measure_sources(cube, kept := masks.select(listed), noise), kept

"""SELFI: the white-light objects, the max-test, and then the line emitters."""

import logging
import math
from functools import partial
from typing import Any

import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.measure.objects import measure_lines
from cubeflow.optical.selfi.emitters import sample_lines
from cubeflow.optical.selfi.max_test import max_test
from cubeflow.optical.selfi.object_columns import describe_objects
from cubeflow.optical.selfi.seeds import read_sources
from cubeflow.optical.selfi.white_light import bright_spaxels, sample_continuum
from cubeflow.radio.matched.matched_filter import matched_filter
from cubeflow.radio.noise.estimate import measure_noise
from cubeflow.run.restore import optical_listed
from cubeflow.run.result import Result
from cubeflow.run.settings import Settings
from cubeflow.transforms.whiten import measure_planes, whiten

log = logging.getLogger("cubeflow")
_TEMPLATE = {"size": 1.1, "width": 230}  # seeing discs and km/s: a typical faint emitter
_FALSE_ALARM = 0.04  # above the paper's, since this posterior rejects the noise that is proposed
_CEILING = 5.0  # the S/N of a peak that is proposed however deep the troughs elsewhere in the field
_PATCH = 150  # pixels; a quarter of a field measures a plane's σ to 2%
# The filter has measured its scatter below zero. A plane that departs further than this holds a nebula.
_MEAN, _SIGMA = (-0.5, 0.2), (0.9, 1.2)


def selfi(cube: xr.DataArray, data: xr.DataArray, settings: Settings, marks: Any = None) -> Result:
    """Search `data`, which is `cube` or a copy of it in memory."""
    if settings.threshold != Settings.model_fields["threshold"].default:
        raise CubeflowError("threshold (--threshold) does not apply to --method selfi: give --false-alarm")
    sources = read_sources(settings.sources, Geometry.of(cube))
    noise = measure_noise(data)
    for note in noise.notes:
        log.info(note)
    white = sample_continuum(data, noise, axes=settings.axes, sources=sources)
    starless = without_stars(data, noise)
    searched = starless if settings.posterior == "lines" else noise
    filtered = matched_filter(data, searched, tile=settings.tile, **_TEMPLATE)
    planes = measure_planes(filtered, patch=_PATCH).fillna({"mean": 0, "sigma": 1})
    planes = planes.assign(mean=planes["mean"].clip(*_MEAN), sigma=planes["sigma"].clip(*_SIGMA))
    rates = {"false_alarm": settings.false_alarm, "false_discovery": settings.false_discovery}
    posterior = settings.posterior
    if posterior == "lines" and not any(rates.values()):
        rates["false_alarm"] = _FALSE_ALARM
    test = max_test(
        whiten(filtered, planes=planes),
        exclude=bright_spaxels(noise),
        ceiling=_CEILING if posterior == "lines" else math.inf,  # the paper's keeps all that is proposed
        tile=settings.tile,
        **rates,
    )
    emitters = sample_lines(
        data, searched, test, posterior=posterior, white=white, axes=settings.axes, sources=sources
    )
    tables = partial(measure_lines, data, emitters.objects, starless, continuum=white.objects, refine=False)
    catalog, lines = optical_listed(tables, settings.min_reliability, marks)
    fit = describe_objects(data, noise, catalog, test, white, emitters, posterior)
    return Result(catalog, cube, noise, None, lines, peak_snr=test.peaks["snr"].data, selfi=fit)

"""SELFI: the white-light objects, the max-test, and then the line emitters."""

import math
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.detection.finder import SEED_RELIABILITY, Accepted
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.listing import listed_sources
from cubeflow.optical.matched.line_filter import matched_filter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.emitters import sample_lines
from cubeflow.optical.selfi.finder import FALSE_ALARM, SelfiOptions
from cubeflow.optical.selfi.max_test import max_test
from cubeflow.optical.selfi.object_columns import describe_objects
from cubeflow.optical.selfi.vetting import most_reliability
from cubeflow.optical.selfi.white_light import bright_spaxels, sample_continuum
from cubeflow.transforms.whiten import measure_planes, whiten

_TEMPLATE = {"size": 1.1, "width": 230}  # seeing discs and km/s: a typical faint emitter
_CEILING = 5.0  # the S/N of a peak that is proposed however deep the troughs elsewhere in the field
_PATCH = 150  # pixels; a quarter of a field measures a plane's σ to 2%
# The filter has measured its scatter below zero. A plane that departs further than this holds a nebula.
_MEAN, _SIGMA = (-0.5, 0.2), (0.9, 1.2)


def search(
    cube: xr.DataArray, noise: OpticalNoise, options: SelfiOptions, accepted: Accepted | None
) -> dict[str, Any]:
    """As `Finder.search`."""
    sources = options["sources"]
    white = sample_continuum(cube, noise, axes=options["axes"], sources=sources)
    starless = without_stars(cube, noise)
    searched = starless if options["posterior"] == "lines" else noise
    filtered = matched_filter(cube, searched, tile=options["tile"], **_TEMPLATE)
    planes = measure_planes(filtered, patch=_PATCH).fillna({"mean": 0, "sigma": 1})
    planes = planes.assign(mean=planes["mean"].clip(*_MEAN), sigma=planes["sigma"].clip(*_SIGMA))
    rates = {"false_alarm": options["false_alarm"], "false_discovery": options["false_discovery"]}
    posterior = options["posterior"]
    if posterior == "lines" and not any(rates.values()):
        rates["false_alarm"] = FALSE_ALARM
    test = max_test(
        whiten(filtered, planes=planes),
        exclude=bright_spaxels(noise),
        ceiling=_CEILING if posterior == "lines" else math.inf,  # the paper's keeps all that is proposed
        tile=options["tile"],
        **rates,
    )
    emitters = sample_lines(
        cube, searched, test, posterior=posterior, white=white, axes=options["axes"], sources=sources
    )
    objects = emitters.objects
    likely = np.flatnonzero((objects["reliability"] > SEED_RELIABILITY) & (posterior == "lines"))
    most = most_reliability(cube, searched, objects[likely])
    objects["reliability"][likely] = np.minimum(objects["reliability"][likely], most)
    found = listed_sources(cube, objects, starless, options, accepted, continuum=white.objects, refine=False)
    fit = describe_objects(cube, noise, found["catalog"], test, white, emitters, posterior)
    return found | {"peak_snr": test.peaks["snr"].data, "selfi": fit}

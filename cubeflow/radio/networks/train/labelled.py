"""Examples from a user's cube and catalogue."""

from typing import Any

from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.io.cube import open_cube
from cubeflow.io.tables.challenge import load, sources_of
from cubeflow.io.tables.positions import locate_sources
from cubeflow.radio.networks.train.examples import Examples, label_peaks
from cubeflow.radio.noise.estimate import measure_radio_noise


def cube_examples(source: Any, catalog: Any, **overrides: Any) -> list[Examples]:
    """Every peak in the cube that lies in no galaxy of the catalogue counts as noise."""
    cube = open_cube(source, **overrides)
    geometry = Geometry.of(cube)
    try:
        truth = Table(sources_of(load(catalog), is_truth=True))
        truth = truth[(truth["flux"] > 0) & (truth["hi_size"] > 0) & (truth["w20"] > 0)]
    except CubeflowError as error:
        raise error.about(catalog) from None
    try:
        if flux_scale(geometry) is None:
            raise CubeflowError(
                "training needs a cube whose fluxes are known: `cubeflow info` says what it lacks"
            )
        if geometry.wcs.wcs.lngtyp.strip() != "RA":
            raise CubeflowError("training needs a cube in equatorial coordinates")
        truth.update(locate_sources(truth, geometry))
        truth = truth[(truth["z"] > -1) & (truth["z"] < cube.shape[0]) & (abs(truth["x"] + truth["y"]) < 1e9)]
        truth["inclination"] = 90 - abs(90 - truth["inclination"])
        examples = label_peaks(cube, truth, measure_radio_noise(cube))
    except CubeflowError as error:
        raise error.about(source) from None
    return [] if examples is None else [examples]

"""Simulate a small cube and search it."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table

from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.pipelines import folder
from cubeflow.pipelines.find import find
from cubeflow.simulate.cube import simulate_cube

_ORIGIN = "cubeflow demo"


def demo(output: Path, overwrite: bool) -> Table:
    """Write `demo.fits`, `demo_truth.ecsv` and a run. Gives the catalogue, with each row's true flux."""
    folder.prepare(output, overwrite)
    cube_path, truth_path = output / "demo.fits", output / "demo_truth.ecsv"
    if not overwrite and (cube_path.exists() or truth_path.exists()):
        raise CubeflowError(f"{output} already holds a demo: give --overwrite to replace it")
    cube, truth = simulate_cube((400, 160, 160), 10, flux_range=(60, 900))
    header = Geometry.of(cube).header
    header["ORIGIN"] = _ORIGIN
    fits.writeto(cube_path, cube.values, header, overwrite=True)
    truth.write(truth_path, overwrite=True)
    catalog = find(cube_path, output, overwrite=overwrite).catalog
    offsets = [
        (np.asarray(catalog[axis])[:, None] - truth[axis].data) / reach
        for axis, reach in zip("xyz", (5, 5, 15), strict=True)
    ]
    distance = np.linalg.norm(offsets, axis=0)
    catalog["true_flux"] = np.ma.masked_where(distance.min(1) > 1, truth["flux"].data[distance.argmin(1)])
    catalog["true_flux"].unit, catalog.meta["simulated"] = truth["flux"].unit, len(truth)
    return catalog

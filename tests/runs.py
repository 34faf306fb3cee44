"""Saved runs for the tests of products, exports and reports."""

import shutil

import numpy as np
import pytest
from astropy.table import Table

import cubeflow

GALAXIES = [
    {
        "x": 22.3,
        "y": 24.6,
        "z": 47.2,
        "flux": 1500,
        "hi_size": 40,
        "rotation": 110,
        "inclination": 60,
        "pa": 50,
    },
    {
        "x": 66.0,
        "y": 40.5,
        "z": 110.0,
        "flux": 500,
        "hi_size": 20,
        "rotation": 90,
        "inclination": 50,
        "pa": 200,
    },
    {
        "x": 24.0,
        "y": 27.0,
        "z": 130.0,
        "flux": 200,
        "hi_size": 10,
        "rotation": 60,
        "inclination": 40,
        "pa": 0,
    },
]
NAMES = [
    "<script>window.hit=1</script>",
    '=HYPERLINK("x","y"),$\\x{$',
    "</script><img src=x onerror=hit=1> é☉",
]


def search(cube, folder, **options):
    return cubeflow.find(
        cube, folder, **{"networks": False, "min_reliability": 0.95, "progress": False} | options
    )


@pytest.fixture(scope="session")
def saved_run(tmp_path_factory):
    """A folder with `cube.fits` and its `run`: three galaxies, two of them on one line of sight."""
    folder = tmp_path_factory.getbasetemp() / "three-galaxies"
    if not folder.exists():
        cube, _ = cubeflow.simulate_cube((160, 64, 88), GALAXIES, seed=2)
        result = search(cubeflow.write_fits(cube, folder / "cube.fits"), folder / "run", continuum=False)
        assert len(result.catalog) == 3
    return folder


@pytest.fixture
def run(saved_run, tmp_path):
    """A copy of that run, free to edit."""
    return shutil.copytree(saved_run / "run", tmp_path / "run")


def rename(run, names=NAMES):
    """Edit a run's catalogue as a user would."""
    catalog = Table.read(run / "catalog.ecsv")
    catalog["name"] = np.resize(names, len(catalog))
    catalog.write(run / "catalog.ecsv", overwrite=True)

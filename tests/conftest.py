import gc
import logging
import sys

import dask
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import settings

import cubeflow
from cubeflow.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
# So that a small cube of several tiles goes the way of a huge one.
dask.config.set({"cubeflow.copy-above": 0})

GALAXY = {
    "x": 30.3,
    "y": 24.6,
    "z": 47.2,
    "flux": 900,
    "hi_size": 36,
    "rotation": 110,
    "inclination": 60,
    "pa": 50,
}


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the libraries have loaded


@pytest.fixture(scope="session")
def galaxy():
    """A small in-memory cube with one bright, resolved galaxy, and that galaxy's truth."""
    cube, truth = cubeflow.simulate_cube((96, 52, 60), [GALAXY], seed=1)
    return cube.compute(), truth[0]


@pytest.fixture
def hdu(galaxy):
    """That cube as a FITS HDU, free to edit."""
    cube, _ = galaxy
    return fits.PrimaryHDU(np.array(cube.values), cube.cubeflow.header)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder; gives (exit code, output, errors)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("cubeflow"), "handlers", [])

    def run(command):
        monkeypatch.setattr(sys, "argv", ["cubeflow", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run

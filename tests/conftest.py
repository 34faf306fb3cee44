import numpy as np
import pytest
from astropy.io import fits
from hypothesis import settings

import cubeflow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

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

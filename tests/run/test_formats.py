"""What each format version stored must open in every later release. Never rewrite these files."""

from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

import cubeflow

STORED = Path(__file__).parents[1] / "formats"


def test_store_version_1():
    cube = cubeflow.open_cube(STORED / "store-1.zarr")
    np.testing.assert_array_equal(cube.values, np.arange(120).reshape(6, 4, 5)[::2])
    assert cube.cubeflow.wcs.wcs_pix2world(30, 26, 1, 0) == pytest.approx([150, -25, 1100.06e6])
    assert (cube.cubeflow.unit, cube.cubeflow.beam.major.to_value(u.arcsec)) == (
        u.Jy / u.beam,
        pytest.approx(7),
    )


def test_run_version_1(tmp_path):
    cubeflow.export(STORED / "run-1", tmp_path / "run.txt", format="sdc2")
    (row,) = Table.read(tmp_path / "run.txt", format="ascii")
    assert (row["line_flux_integral"], row["dec"]) == (
        pytest.approx(900, rel=0.1),
        pytest.approx(-25, abs=0.002),
    )

"""What each format version stored must open in every later release. Never rewrite these files."""

import shutil
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.io.storage.archive import read_archive
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.checksums import compare_with_manifest
from cubeflow.run.folder.reopen import _ARCHIVED

STORED = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("version", [1, 2])
def test_store(version):
    cube = cubeflow.open_cube(STORED / f"store-{version}.zarr")
    np.testing.assert_array_equal(cube.values, np.arange(120).reshape(6, 4, 5)[::2])
    assert cube.cubeflow.wcs.wcs_pix2world(30, 26, 1, 0) == pytest.approx([150, -25, 1100.06e6])
    assert (cube.cubeflow.unit, cube.cubeflow.beam.major.to_value(u.arcsec)) == (
        u.Jy / u.beam,
        pytest.approx(7),
    )


def test_a_store_of_version_2_is_known_to_be_unedited():
    assert compare_with_manifest(Location(STORED / "store-2.zarr")) == (True, True)


@pytest.mark.parametrize("version", [1, 2])
def test_run(tmp_path, version):
    cubeflow.export(STORED / f"run-{version}", tmp_path / "run.txt", format="sdc2")
    (row,) = Table.read(tmp_path / "run.txt", format="ascii")
    assert (row["line_flux_integral"], row["dec"]) == (
        pytest.approx(900, rel=0.1),
        pytest.approx(-25, abs=0.002),
    )


@pytest.mark.parametrize("has_export", [True, False])
def test_a_run_of_version_2_and_its_ledger_vouch_for_their_files(galaxy, tmp_path, has_export):
    run = shutil.copytree(STORED / "run-2", tmp_path / "run")
    if not has_export:
        (run / "sources.csv").unlink()
    cubeflow.find(galaxy[0], run, overwrite=True, networks=False)
    assert ((run / "earlier-1").exists(), (run / "sources.csv").exists()) == (has_export, False)


def test_a_noise_model_of_version_2_keeps_its_background():
    with (STORED / "noise-2.npz").open("rb") as file:
        noise = read_archive(file, _ARCHIVED)
    z, y, _ = np.indices(noise.shape)
    stripes = 6e-5 * np.sin(y / 2 + z / 30)
    assert np.std(noise.background(Box.whole(noise.shape)) - stripes) < 0.2 * stripes.std()

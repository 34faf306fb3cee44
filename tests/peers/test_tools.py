"""Our files in the field's own programs. Needs `fitsverify` on PATH, and `sofia-image-pipeline` from PyPI."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import os
import subprocess
import sys

import pytest

import cubeflow
from tests.io.test_write import DATA, OPTICAL, varying
from tests.optical.test_products import search_field
from tests.runs import rename, run, saved_run, search  # noqa: F401


def test_fitsverify_finds_nothing(run):
    rename(run, ["<script>", "é" * 40])
    cubeflow.write_products(run)
    cubeflow.write_products(run, run / "velocity", velocity=True)
    for format in ("fits", "sofia", "mpdaf"):
        cubeflow.export(run, run / f"{format}.fits", format=format)
    field = search_field(run / "field")
    cubeflow.write_products(field)
    for format in ("fits", "mpdaf"):
        cubeflow.export(field, run / f"field/{format}.fits", format=format)
    optical = cubeflow.open_cube(DATA, OPTICAL, seeing=0.8)
    optical.coords["variance"] = optical.dims, DATA
    for name, cube in {"optical": optical, "beams": varying(), "mask": varying() > 9, "bare": DATA}.items():
        cubeflow.write_fits(cube, run / f"{name}.fits")
    paths = [path for path in run.rglob("*.fits") if path.is_file()]
    report = subprocess.run(["fitsverify", "-q", *paths], capture_output=True, text=True).stdout
    assert report.count("verification OK") == len(paths) > 50, report


@pytest.mark.parametrize("cards", [{}, {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 3000, "CDELT3": 8}])
def test_the_sofia_image_pipeline_draws_every_figure(saved_run, tmp_path, cards):
    result = search(cubeflow.open_cube(saved_run / "cube.fits", cards=cards)[:96, :, :50], None)
    path = cubeflow.export(result, tmp_path, format="sofia", ids=[1])
    catalog = path.with_suffix(".txt") if cards else path
    done = subprocess.run(
        [sys.executable, "-m", "sip.image_pipeline", "-c", catalog.name, "-s", "none"],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    log = done.stdout + done.stderr
    assert "Made images for 1 sources" in log
    assert "ERROR" not in log
    drawn = {each.stem.removeprefix("cubeflow_1_") for each in tmp_path.glob("cubeflow_figures/*.png")}
    assert drawn == {"mom0", "snr", "mom1", "mom2", "pv", "pv_min", "spec", "specfull", "specboth"}

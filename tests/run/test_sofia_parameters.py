"""SoFiA-2's parameter files."""

import logging

import numpy as np
import pytest
from astropy.table import Table

import cubeflow
from cubeflow.run.settings import changed, read_settings
from tests.runs import saved_run  # noqa: F401

CLEAN = """# Müller's field
pipeline.threads = 0
input.region     = 10, 80, 4, 60, 0, 99   # the low half
input.gain       = né/gain.fits
input.weights    =
flag.region      = 0, 5, 0, 5, 1, 2, 7, 8, 7, 8, 3, 3
flag.catalog     = sources.txt
scfind.threshold = 3.8
linker.radiusXY  = 2
contsub.enable   = false
"""
FORMS = {
    "clean": CLEAN.encode(),
    "notepad": CLEAN.replace("\n", " \r\n").encode("utf-8-sig"),
    "powershell": CLEAN.replace("/", "\\").encode("utf-16"),
    "ansi": CLEAN.replace("né/gain.fits", '"né/gain.fits"').encode("cp1252"),
    "case": CLEAN.replace("input.region", "\tInput.Region").encode(),
    "repeated": ("input.region = 0, 1, 0, 1, 0, 1\n; a remark\n" + CLEAN).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_parameters_mean_what_they_do_in_sofia(tmp_path, caplog, form):
    (tmp_path / "sofia.txt").write_bytes(FORMS[form])
    with caplog.at_level(logging.INFO, "cubeflow"):
        settings = changed(read_settings({}, tmp_path / "sofia.txt"))
    assert settings == {
        "region": [10, 80, 4, 60, 0, 99],
        "primary_beam": "né/gain.fits",
        "flag": ["sources.txt", [10, 15, 4, 9, 1, 2], [17, 18, 11, 12, 3, 3]],
        "flag_radius": "5pix",
    }
    (message,) = caplog.messages
    assert message.endswith("scfind: threshold; linker: radiusXY")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input.regoin = 0, 9, 0, 9, 0, 9", "did you mean input.region"),
        ("input.region = 0, 9, 0, 9", "six at a time"),
        ("flag.region = 0, 9, 0, 9, 1.5, 3", "six at a time"),
        ("input.invert = true", "absorption.ecsv"),
        ("input.invert = yes", "true or false"),
        ("input.mask = m.fits", "set scfind.enable"),
        ("input.data cube.fits", "line 1 is not NAME = VALUE"),
    ],
)
def test_what_would_change_the_meaning_is_refused(tmp_path, text, message):
    (tmp_path / "a.par").write_text(text)
    with pytest.raises(cubeflow.SettingError, match=f"a.par: .*{message}"):
        read_settings({}, tmp_path / "a.par")


def test_the_file_alone_runs_a_search_and_writes_sofias_outputs(saved_run, cli, tmp_path):  # noqa: F811
    cube = cubeflow.open_cube(saved_run / "cube.fits")
    cubeflow.write_fits(cube.copy(data=np.full(cube.shape, 0.5)), "gain.fits")
    cubeflow.write_fits(cube.copy(data=np.full(cube.shape, 3.0)), "noise.fits")
    (tmp_path / "a.par").write_text(
        f"input.data = {saved_run}/cube.fits\ninput.region = 4, 49, 2, 63, 7, 99\ninput.gain = gain.fits\n"
        "input.noise = noise.fits\noutput.directory = out\noutput.filename = field\noutput.writeMask = true\n"
    )
    command = "find --config a.par --no-networks --no-continuum --min-reliability 0.95"
    assert cli(command)[0] == 0
    result = cubeflow.open_run("out/field_cubeflow")
    (row,) = result.catalog
    assert row["flux"] == pytest.approx(2 * 1500, rel=0.1) and result.noise.relative.mean() == pytest.approx(
        3
    )
    written = {path.name for path in (tmp_path / "out").glob("field_*.*")}
    assert {"field_cat.xml", "field_cat.txt", "field_mask.fits"} <= written
    assert "already exists" in cli(command)[2]
    centre = np.array([row[axis] for axis in "xyz"])
    (theirs,) = Table.read("out/field_cat.xml")
    assert [theirs[axis] for axis in "xyz"] == pytest.approx(centre - [4, 2, 7], abs=0.3)
    with (tmp_path / "a.par").open("a") as file:
        file.write("parameter.offset = true\nparameter.prefix = WALLABY\noutput.overwrite = true\n")
    assert cli(command)[0] == 0
    (theirs,) = Table.read("out/field_cat.xml")
    assert [theirs[axis] for axis in "xyz"] == pytest.approx(centre, abs=0.3)
    assert theirs["name"] == row["name"].replace("CF", "WALLABY")

from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import cubeflow


@pytest.fixture
def run(cli):
    """Four galaxies' true lines, and a run that has some of them, a duplicate and two false rows."""
    names = ["source", "redshift", "x", "y", "wavelength", "flux", "fwhm", "snr"]
    rows = [(1, 0.5, 10, 10, 5592, 900, 6, 40), (1, 0.5, 10, 10, 7511, 500, 3, 20)]
    rows += [(2, 0.3, 40, 10, 4846, 400, 6, 16), (2, 0.3, 40, 10, 8532, 400, 3, 16)]
    rows += [(3, 4.0, 10, 40, 6078, 100, 5, 4.5), (4, 5.0, 40, 40, 7294, 5, 5, 0.2)]
    truth = Table(rows=rows, names=names)
    truth.write("truth.ecsv")
    lines = truth["source", "x", "y", "wavelength", "flux"][[0, 0, 1, 2, 4, 5]]
    lines["wavelength"] += [3, -1, 0, 0, 9, 0]
    lines["flux"] = 1.2e-20 * lines["flux"]
    lines["flux_err"] = [150e-20] * 6
    lines["flux"].unit = lines["flux_err"].unit = "erg / (s cm2)"
    lines["significance"], lines["reliability"] = [9, 35, 20, 16, 5.5, 5.2], [1, 1, 1, 1, 0.5, 0.55]
    lines.write("lines.ecsv")
    Table({"id": [1, 2, 3], "redshift": np.ma.masked_invalid([0.5003, 2.99, np.nan])}).write("catalog.ecsv")


def test_lines_are_counted_one_to_one(run):
    result = cubeflow.score(".", "truth.ecsv")
    assert result.summary == {"rows": 6, "true": 3, "false": 3, "net": 0, "duplicates": 1}
    assert result.matches["truth_row"].tolist() == [None, 0, 1, 2, None, None]
    assert result.completeness["snr_min", "lines", "found"].as_array().tolist() == [
        (0, 1, 0),
        (4, 1, 0),
        (15, 3, 2),
        (30, 1, 1),
    ]
    assert list(result.purity["purity"]) == [0, 0, 1, 1]
    assert list(result.calibration["purity"]) == [0, 0.75]
    assert list(result.calibration["expected"]) == pytest.approx([0.525, 1])
    assert list(result.errors["bias"]) == pytest.approx([0.2, 0.2])
    assert list(result.errors["within_error"]) == [1, 0]
    assert list(result.redshifts[-1]) == [2, np.inf, 2, 2, 2, 1, 0.5]


def test_the_command_prints_and_saves(run, cli):
    code, output, _ = cli("score lines.ecsv truth.ecsv -o out")
    assert (code, output.splitlines()[0]) == (0, "net 0") and "Redshifts" in output
    assert Table.read("out/score_redshifts.ecsv").meta["true"] == 3
    assert "do not apply" in cli("score . truth.ecsv --beam 3")[2]
    Table.read("lines.ecsv")[:0].write("none.ecsv")
    assert cli("score none.ecsv truth.ecsv")[1].startswith("net 0\nlines: 0")
    Path("lines.ecsv").unlink()
    assert "lines.ecsv: No such file" in cli("score . truth.ecsv")[2]


@pytest.mark.parametrize("format", ["fits", "zarr"])
def test_the_command_writes_a_field_with_its_variance_and_seeing(cli, format):
    command = "simulate --instrument muse --shape 60,30,40 --set seeing=0.9 --set density.star=900 -o sim"
    assert cli(f"{command} --format {format}")[0] == 0
    cube, _ = cubeflow.simulate_field((60, 30, 40), seeing=0.9, densities={"star": 900})
    written = cubeflow.open_cube(f"sim/simulated.{format}")
    np.testing.assert_array_equal([written, written.variance], [cube, cube.variance])
    assert cubeflow.Geometry.of(written).seeing.fwhm(7000) == pytest.approx(0.9)
    assert (cubeflow.field_objects(Table.read("sim/truth.ecsv"))["kind"] == "star").sum() > 5

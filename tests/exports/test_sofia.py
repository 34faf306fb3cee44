"""What the sofia export measures for itself."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

from datetime import datetime

import numpy as np
import pytest
from astropy.io import fits, votable
from astropy.table import Table

import cubeflow
from cubeflow.exports.sofia_catalog import _mean_flux_width
from tests.runs import GALAXIES, saved_run, search  # noqa: F401


def test_wm50_of_a_triangle():
    # 90% lies within 1 - √0.1 of the half base, which gives the mean height.
    level = 0.5 * 0.9 / (2 * (1 - np.sqrt(0.1)))
    assert _mean_flux_width(1 - abs(np.arange(-40, 41)) / 40) == pytest.approx(80 * (1 - level), rel=1e-3)


def test_sofia_has_its_shapes_peaks_and_parameters_on_a_velocity_axis(saved_run, tmp_path):
    cards = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 3000, "CDELT3": 8}
    result = search(
        cubeflow.open_cube(saved_run / "cube.fits", cards=cards)[:96, :, :50], None, continuum=False
    )
    result.catalog["reliability"].mask = True
    (row,) = table = Table.read(path := cubeflow.export(result, tmp_path, format="sofia"))
    mom0, header = fits.getdata(tmp_path / "cubeflow_mom0.fits", header=True)
    per_beam = np.pi / 4 / np.log(2) * header["BMAJ"] * header["BMIN"] / header["CDELT2"] ** 2
    assert (table["f_sum"].unit, row["f_sum"]) == ("Jy m / s", pytest.approx(mom0.sum() / per_beam, rel=1e-3))
    assert (row["y_peak"], row["x_peak"]) == np.unravel_index(mom0.argmax(), mom0.shape)
    variances = np.linalg.eigvalsh(
        np.cov(np.indices(mom0.shape).reshape(2, -1), aweights=mom0.clip(0).ravel(), ddof=0)
    )
    assert [row["ell_min"], row["ell_maj"]] == pytest.approx(2 * np.sqrt(variances), rel=1e-4)
    assert [row["ell_pa"], row["ell3s_pa"]] == pytest.approx([GALAXIES[0]["pa"]] * 2, abs=3)
    spectrum = np.loadtxt(tmp_path / "cubeflow_cubelets/cubeflow_1_spec.txt")
    assert [row["z_peak"], row["v_rad_peak"]] == pytest.approx(spectrum[spectrum[:, 2].argmax(), :2])
    assert row["w50"] < row["wm50"] < row["w20"]  # the mean of two horns is below their peak
    parameters = {each.name: each.value for each in votable.parse(path).resources[0].params}
    assert (
        datetime.strptime(parameters["Time"], "%a, %d %b %Y, %H:%M:%S")
        and "cubeflow" in parameters["Creator"]
    )
    assert "<TD>nan</TD>" in path.read_text() and "<TD/>" not in path.read_text()
    cubeflow.export(result, tmp_path / "few", format="sofia", parts=["mask"])
    assert len(list((tmp_path / "few").glob("cubeflow_*"))) == 4

"""ROC curves against their closed form, and truth catalogues in their several forms."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cubeflow
from cubeflow.analysis.scoring.roc import source_free
from cubeflow.analysis.scoring.truth import read_truth
from cubeflow.cli.commands import commands

JY_HZ = u.Jy * u.Hz


@pytest.fixture(scope="module")
def field():
    cube, truth = cubeflow.simulate_cube((512, 96, 96), 16, seed=4, flux_range=(35, 400))
    return cube.compute(), truth


@pytest.fixture(scope="module")
def curves(field):
    return cubeflow.roc_curves(*field, flux_edges=[60], positions=2000)


def test_white_noise_gives_the_closed_form(field):
    """The greatest of n unit normals, one of them raised by d, exceeds t with 1 - Φ(t)^(n-1) Φ(t - d)."""
    cube, rng = field[0], np.random.default_rng(0)
    z, y, x = np.mgrid[10:200:12, 5:90:8, 5:90:8].reshape(3, -1)
    lift = np.resize([0, 3], len(z))
    values = rng.standard_normal(cube.shape)
    values[z + 1, y - 1, x] += lift
    truth = Table({"x": x, "y": y, "z": z, "flux": 10 + 10 * lift})
    curves = cubeflow.roc_curves(cube, truth, {"own": cube.copy(data=values)}, reach_beams=0.4, reach_kms=16)
    assert set(zip(curves["flux_min"], curves["sources"], strict=True)) == {(0, 968), (20, 968)}
    level, lift = curves["threshold"], np.where(curves["flux_min"], 3, 0)
    others = stats.norm.cdf(level) ** (5 * 3 * 3 - 1)
    np.testing.assert_allclose(curves["false_positive_rate"], 1 - others * stats.norm.cdf(level), atol=0.025)
    np.testing.assert_allclose(
        curves["true_positive_rate"], 1 - others * stats.norm.cdf(level - lift), atol=0.05
    )


def test_positions_follow_slicing_and_binning(field):
    cube = field[0][101:, ::-1, 7:]
    values = np.zeros(cube.shape)
    values[300, 20, 30] = 1
    binned = cubeflow.rebin(cube.copy(data=values), (10, 2, 2))
    truth = Table({"x": [30, 30, 500], "y": [20, 20, 20], "z": [300, 290, 300], "flux": [10, 30, 30]})
    curves = cubeflow.roc_curves(cube, truth, {"own": binned}, reach_beams=0, reach_kms=0, positions=50)
    summary = cubeflow.roc_summary(curves, 0)
    assert list(summary["sources", "true_positive_rate"].iterrows()) == [(1, 1), (1, 0)]


@given(seed=st.integers(0, 1000), count=st.integers(1, 60))
def test_source_free_positions_are_clear_of_every_source(seed, count):
    shape, clear = (200, 50, 60), np.array([30, 6, 8])
    sources = np.random.default_rng(seed + 1).uniform(0, shape, (count, 3))
    places = source_free(shape, sources, clear, 100, seed)
    assert len(places) == 100
    assert (abs(places[:, None] - sources) > clear).any(2).all()


def test_bright_sources_pass_in_raw_and_denoised_data(curves, field):
    summary = cubeflow.roc_summary(curves)
    assert list(summary["data"]) == ["raw", "raw", "denoised", "denoised"]
    assert list(summary["sources"][:2]) == list(np.histogram(field[1]["flux"].data, [0, 60, 1e4])[0])
    np.testing.assert_allclose(summary["false_positive_rate"], 0.1, atol=0.002)
    assert (summary["true_positive_rate"] >= [0.5, 1, 0.7, 1]).all()


def test_the_plot_shows_the_table(curves):
    _, bright = cubeflow.plot_roc(curves).axes
    rows = curves[(curves["data"] == "denoised") & (curves["flux_min"] == 60)][1:]
    assert bright.get_title().startswith("above 60 Jy Hz")
    np.testing.assert_array_equal(bright.lines[1].get_data(), list(rows.columns.values())[-2:])


@pytest.mark.parametrize("form", ["ecsv", "fits", "vot", "csv", "challenge"])
def test_every_form_of_the_truth_gives_the_same_pixels(field, tmp_path, form):
    cube, truth = field
    table, path = truth["ra", "dec", "freq", "flux"], tmp_path / f"truth.{form}"
    if form == "challenge":
        table.rename_columns(["freq", "flux"], ["central_freq", "line_flux_integral"])
    elif form != "csv":
        table["freq"], table["flux"] = table["freq"].to(u.MHz), table["flux"].to(u.mJy * u.Hz)
    table.write(path, format={"challenge": "ascii.basic", "vot": "votable"}.get(form))
    read = read_truth(path, cubeflow.Geometry.of(cube), JY_HZ)
    for name in read.colnames:
        np.testing.assert_allclose(read[name], truth[name].data, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("x y z\n1 2 3\n", "needs flux"),
        ("x,y,z,flux\n1,2,3,4\n1,2,,4\n", "z of source 2 must be a finite number, and is empty"),
        ("x y z flux\n1 2 3 bright\n", "flux of source 1 must be a finite number, and is 'bright'"),
        ("x y z flux\n1 2 3000 4\n", "none of the 1 sources"),
    ],
)
def test_a_bad_truth_file_is_named(field, tmp_path, text, message):
    if text:
        (tmp_path / "truth.txt").write_text(text)
    with pytest.raises(cubeflow.CubeflowError, match=f"truth.txt: .*{message}"):
        cubeflow.roc_curves(field[0], tmp_path / "truth.txt")


@pytest.mark.parametrize("options", [{"flux_edges": (60, 20)}, {"reach_kms": -1}, {"positions": 0}], ids=str)
def test_bad_arguments_are_named(field, options):
    with pytest.raises(cubeflow.CubeflowError, match=next(iter(options))):
        cubeflow.roc_curves(*field, **options)


def test_the_command_writes_the_table_and_the_plot(field, tmp_path):
    cube, truth = field
    fits.writeto(tmp_path / "cube.fits", cube.values[:200], cube.cubeflow.header)
    truth.write(tmp_path / "truth.ecsv")
    command = ["roc", str(tmp_path / "cube.fits"), str(tmp_path / "truth.ecsv"), "-o", str(tmp_path)]
    assert "denoised" in CliRunner().invoke(commands, command).stdout
    assert Table.read(tmp_path / "roc.ecsv")["flux_min"].unit == JY_HZ
    assert (tmp_path / "roc.png").read_bytes()[1:4] == b"PNG"
    assert "--overwrite" in str(CliRunner().invoke(commands, command).exception)

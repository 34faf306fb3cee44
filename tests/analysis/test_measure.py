from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow.core.errors import CubeflowError
from cubeflow.core.mask_links import link_runs
from cubeflow.core.mask_runs import paint, to_runs
from cubeflow.detection.stacking import Spectrum, stack_spectra

JY_HZ_PER_VOXEL = 30e3 * 2.8**2 / (np.pi / (4 * np.log(2)) * 7**2)


def measure(*arguments, **options):
    return cubeflow.measure(*arguments, progress=False, **options)


def grid(shape, steps):
    axes = (
        np.arange(step / 2, size - step / 2 + 1, step) + 0.3 for size, step in zip(shape, steps, strict=True)
    )
    return dict(zip("zyx", (each.ravel() for each in np.meshgrid(*axes)), strict=True))


@pytest.fixture(scope="module")
def labels(galaxy):
    labels = np.zeros(galaxy[0].shape, "int32")
    labels[25:70, 12:38, 16:31], labels[25:70, 12:38, 31:45], labels[2:9, 2:9, 2:9] = 7, 30, 12
    return labels


def test_a_labelled_mask_gives_plain_sums(galaxy, labels):
    catalog = measure(galaxy[0], mask=labels).catalog
    sums = ndimage.sum_labels(galaxy[0].values.astype(float), labels, [7, 12, 30])
    assert list(catalog["id"]) == [7, 12, 30] and list(catalog["detected"]) == [True, False, True]
    np.testing.assert_allclose(catalog["flux"], sums * JY_HZ_PER_VOXEL, rtol=1e-4)
    empty = catalog[1]
    assert empty["flux_limit"] == pytest.approx(max(empty["flux"], 0) + 3 * empty["flux_err"])
    assert list(catalog["flux_limit"].mask) == [True, False, True]


def test_a_mask_of_ones_is_parted_into_sources(galaxy, labels):
    sizes = [
        list(measure(galaxy[0], mask=labels > 0, split=split).catalog["n_voxels"]) for split in (True, False)
    ]
    assert sizes == [[343, 45 * 26 * 29], [343 + 45 * 26 * 29]]


def test_a_mask_file_is_placed_by_its_coordinates(galaxy, labels, tmp_path):
    cube, mask = galaxy[0], galaxy[0].copy(data=labels)
    expected = measure(cube, mask=labels).catalog["flux"]
    cubeflow.write_fits(mask[75:19:-1, 10:40, 13:50], tmp_path / "cutout.fits")
    assert list(measure(cube, mask=tmp_path / "cutout.fits").catalog["flux"]) == pytest.approx(expected[::2])
    cubeflow.write_fits(mask, tmp_path / "whole.fits")
    part = measure(cube[12:, 4:, 5:], mask=tmp_path / "whole.fits").catalog
    assert list(part["flux"]) == pytest.approx(expected[::2], rel=1e-3)
    fits.setval(tmp_path / "whole.fits", "CRPIX1", value=20.5)
    with pytest.raises(CubeflowError, match=r"whole.fits: its grid is up to 0.5 voxels off .* along x"):
        measure(cube, mask=tmp_path / "whole.fits")


@given(st.integers(0, 1000), st.integers(1, 3))
def test_linking_equals_labelling_a_thickened_mask(seed, reach):
    mask = np.random.default_rng(seed).random((9, 14, 17)) < 0.01
    runs, labels = link_runs(to_runs(mask, (0, 0, 0)), reach)
    paint(runs, labels, (0, 0, 0), ours := np.zeros(mask.shape, int))
    theirs = ndimage.label(ndimage.maximum_filter(np.pad(mask, 3), reach), np.ones((3, 3, 3)))[0]
    pairs = set(zip(ours[mask], theirs[3:-3, 3:-3, 3:-3][mask], strict=True))
    assert len(pairs) == len(set(ours[mask])) == theirs.max()


def test_apertures_hold_the_flux_of_points_and_discs():
    sources = [{"x": 20.4, "y": 20, "hi_size": 0.5}, {"x": 55, "y": 50, "hi_size": 40}]
    sources += [{"x": 0.7, "y": 60, "hi_size": 0.5}]
    sources = [each | {"z": 50, "flux": 3000, "rotation": 100} for each in sources]
    cube, truth = cubeflow.simulate_cube((200, 80, 80), sources, axis_ratio=1.5, beam_pa=30)
    catalog = measure(cube, truth).catalog
    assert list(catalog["flux"]) == pytest.approx([3000] * 3, rel=0.03)
    assert list(catalog["flag"]) == [0, 0, cubeflow.Flag.SKY_EDGE]


@pytest.mark.parametrize("flaws", [{}, {"hanning": True, "noise_smoothing": 2, "noise_slope": 1}], ids=str)
def test_errors_and_limits_are_right_in_blank_sky(flaws):
    cube, _ = cubeflow.simulate_cube((160, 96, 96), 0, **flaws)
    result = measure(cube.compute(), grid(cube.shape, (20, 12, 12)), width=100, sigma=1, stack=True)
    catalog, stack = result.catalog, result.stack
    assert (catalog["snr"].mean(), catalog["snr"].std()) == pytest.approx((0, 1), abs=0.1)
    assert catalog["detected"].mean() == pytest.approx(0.159, abs=0.04)
    assert (stack["flux"] / stack["flux_err"]).std() == pytest.approx(1, abs=0.35)
    assert result.mean["scatter_error"][0] == pytest.approx(result.mean["error"][0], rel=0.1)


def test_a_stack_finds_what_no_source_shows(cli):
    places = Table(grid((200, 200, 200), (200, 15, 15)))
    sources = [dict(row) | {"flux": 6, "hi_size": 2, "rotation": 60} for row in places]
    cube, truth = cubeflow.simulate_cube((200, 200, 200), sources, channel=-30e3)
    cubeflow.write_fits(cube, "cube.fits")
    rows = [
        f"{ra};{dec};{1420405751.768 / freq - 1}" for ra, dec, freq in truth.iterrows("ra", "dec", "freq")
    ]
    Path("optical.csv").write_text(
        "\n".join(["Sample", "RA;Dec;z", *rows, "150;-25;", "12;3;0,29"]).replace(".", ",")
    )
    code, output, errors = cli("measure cube.fits optical.csv -o out --stack --width 200")
    assert code == 0 and "169 of 171 measured" in output and "2 of 171 sources are not measured" in errors
    catalog, stack, (flux, mass, control) = (
        Table.read(f"out/measure_{n}.ecsv") for n in ("catalog", "stack", "mean")
    )
    assert catalog["detected"].mean() < 0.2 and list(catalog["flux"].mask[-3:]) == [False, True, True]
    assert abs(flux["mean"] - 6) < 3 * flux["error"] < 1.5 and abs(control["mean"]) < 3 * control["error"]
    assert stack["flux"][abs(stack["velocity"]) < 100].sum() == pytest.approx(flux["mean"], rel=0.03)
    distance = FlatLambdaCDM(67, 0.32).luminosity_distance(1420.406 / 1097 - 1).value
    assert mass["mean"] / flux["mean"] == pytest.approx(49.8 * distance**2, rel=0.01)
    assert Path("out/measure.png").read_bytes()[1:4] == b"PNG"
    assert "--overwrite" in cli("measure cube.fits optical.csv -o out")[2]
    assert cli("measure cube.fits optical.csv -o out --overwrite")[0] == 0
    assert [path.name for path in Path("out").glob("[!.]*")] == ["measure_catalog.ecsv"]


def test_blanks_and_the_ends_of_the_band_are_flagged(galaxy):
    cube = galaxy[0].copy(deep=True)
    cube[10:14], cube[:, :, 50:] = np.nan, 0
    catalog = measure(cube, {"x": [8, 8, 56], "y": [8] * 3, "z": [12, 94, 50]}, width=160).catalog
    assert list(catalog["coverage"]) == pytest.approx([0.8, 0.58, 0], abs=0.01)
    assert list(catalog["flag"]) == [4, 2, 4] and list(catalog["flux"].mask) == [False, False, True]


def test_a_run_can_be_measured_again(galaxy, tmp_path):
    cubeflow.write_fits(galaxy[0], tmp_path / "cube.fits")
    (row,) = cubeflow.find(tmp_path / "cube.fits", tmp_path / "run", progress=False).catalog
    assert measure(2 * galaxy[0], mask=tmp_path / "run").catalog["flux"][0] == pytest.approx(
        2 * row["flux_mask"]
    )
    again = measure(galaxy[0], tmp_path / "run").catalog[0]
    assert again["name"] == row["name"] and again["flux"] == pytest.approx(900, rel=0.08)
    boxed = Table(row)["ra", "dec", "freq", "w20", "x_min", "x_max", "y_min", "y_max"]  # as SoFiA lists it
    assert measure(galaxy[0], boxed).catalog["flux"][0] == pytest.approx(900, rel=0.08)


@pytest.mark.parametrize("w20", ["0.6 MHz", "20 pix", "163.3 km/s", "1.483e-4 m"])
def test_a_width_may_be_in_any_spectral_unit(galaxy, w20):
    (row,) = measure(galaxy[0], ONE | {"z": [47], "w20": [1] * u.Quantity(w20)}).catalog
    assert row["width"] == pytest.approx(1.2 * 163.3 + 2 * 8.166, rel=2e-3)


def test_nothing_to_measure_gives_an_empty_table(galaxy):
    for options in ({"mask": np.zeros(galaxy[0].shape)}, {"positions": {"x": [], "y": [], "z": []}}):
        catalog = measure(galaxy[0], **options).catalog
        assert not len(catalog) and "flux_limit" in catalog.colnames


def test_a_bare_array_is_summed_in_its_own_unit(galaxy):
    (row,) = measure(galaxy[0].values, {"x": [30], "y": [25], "z": [47]}).catalog
    assert row["detected"] and 0 < row["voxel_sum"] < 900 / JY_HZ_PER_VOXEL


ONE = {"x": [9], "y": [9], "z": [9]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a list"),
        ({"mask": np.ones((3, 4, 5))}, "mask: it has shape"),
        ({"mask": np.full((96, 52, 60), 0.3)}, "whole numbers"),
        ({"mask": "mask.fits", "stack": True}, "stack applies to a list"),
        ({"positions": ONE, "radius": 0.1}, "a radius of 0.1 arcsec"),
        ({"positions": ONE, "width": "3 deg"}, "width must be"),
        ({"positions": ONE, "threshold": 5}, "no option 'threshold'"),
        ({"positions": ONE | {"width": [2e5]}}, "another unit"),
        ({"positions": ONE | {"z": [500]}}, "none of the 1 sources .* 1 outside the band"),
        ({"positions": 5}, "a path or a table"),
    ],
)
def test_mistakes_are_named(galaxy, options, message):
    with pytest.raises(CubeflowError, match=message):
        measure(galaxy[0], **options)


@pytest.fixture(scope="module")
def field():
    """A point's line, an extended one, and [OII] of a bright galaxy, each of 2000 × 10⁻²⁰ erg/s/cm²."""
    sources = [{"x": 20.3, "y": 20, "z": 100}, {"x": 50, "y": 22, "z": 200.5, "size": 0.4}]
    sources += [
        {"kind": "galaxy", "x": 30, "y": 52, "z": 300, "magnitude": 22.5, "size": 0.01, "rotation": 0}
    ]
    cube, truth = cubeflow.simulate_field(
        (400, 70, 70), [each | {"flux": 2000} for each in sources], start=5620
    )
    return cube.compute(), truth[np.isclose(truth["flux"], 2000)]


def test_optical_lines_are_measured_without_their_continuum(field):
    cube, truth = field
    listed = truth["ra", "dec", "redshift"]
    listed["line"], listed["size"] = ["Lya", "Lya", "OII"], [np.nan, 0.95, np.nan]
    catalog = measure(cube, listed).catalog
    assert list(catalog["z"]) == pytest.approx(list(truth["z"]), abs=0.2)
    assert (
        list(catalog["flux"]) == pytest.approx([2000] * 3, rel=0.1)
        and catalog["flux"].unit == truth["flux"].unit
    )
    z, y, x = np.indices(cube.shape)
    mask = sum(
        n * ((np.hypot(x - row["x"], y - row["y"]) < 11) & (abs(z - row["z"]) < 6))
        for n, row in enumerate(truth, 1)
    )
    summed = measure(cube, mask=mask).catalog
    assert (abs(summed["flux"] - 1950) < 3 * summed["flux_err"]).all() and summed["flux_err"].max() < 500
    assert list(summed["x"]) == pytest.approx(list(truth["x"]), abs=1.5)


def test_optical_errors_are_right_in_blank_sky():
    cube = cubeflow.simulate_field((400, 70, 70), 0, start=7600, variance_scale=0.5)[0].compute()
    result = measure(cube, grid(cube.shape, (20, 10, 10)), stack=True)
    blocks = np.arange(40 * 7 * 7).reshape(40, 7, 7).repeat(10, 0).repeat(10, 1).repeat(10, 2)
    for catalog in (result.catalog, measure(cube, mask=blocks).catalog):
        assert (catalog["snr"].mean(), catalog["snr"].std()) == pytest.approx((0, 1), abs=0.13)
    assert (abs(result.mean["mean"]) < 4 * result.mean["error"]).all()


def test_the_aperture_holds_a_diffuse_disc_and_the_window_follows_w50():
    cube, _ = cubeflow.simulate_cube((100, 100, 100), 0)
    z, y, x = np.ogrid[-50:50, -50:50, -50:50]
    light = np.exp(-4 * np.log(2) * (x**2 + y**2) / 15**2) * (abs(z) < 28)  # 42 arcsec and 450 km/s wide
    cube = cube + (3e4 / JY_HZ_PER_VOXEL * light / light.sum()).astype("f4")
    listed = {"x": [50], "y": [50], "z": [50], "hi_size": [20], "major": [41.4], "w50": [450]}
    assert measure(cube, listed, continuum=False).catalog["flux"][0] == pytest.approx(3e4, rel=0.1)


@pytest.mark.parametrize("step", [3.3, -3.3, 12.0])
def test_a_stacked_bin_sums_its_shares_of_correlated_channels(step):
    rng, edges, correlation = (
        np.random.default_rng(0),
        np.arange(-90.0, 91, 10),
        np.array([1, 0.6, 0.2, 0.05]),
    )
    flux, sigma = rng.normal(size=40), rng.uniform(1, 2, 40)
    flux[17] = np.nan
    mean, error, count = stack_spectra([Spectrum(5, flux, sigma)], [24.2], [step], [2.0], edges, correlation)
    fine = (np.arange(40_000) + 0.5) / 1000  # channel k spans k to k + 1
    bins = np.digitize((fine + 5 - 0.5 - 24.2) * step, edges)
    shares = np.array([(bins == at).reshape(40, -1).mean(1) for at in range(1, len(edges))])
    whole = (shares.sum(1) > 0.99 * 10 / abs(step)) & (shares[:, 17] == 0)
    covariance = np.outer(sigma, sigma) * correlation.take(
        abs(np.subtract.outer(*[range(40)] * 2)), mode="clip"
    )
    np.testing.assert_array_equal(count, whole)
    np.testing.assert_allclose(mean[whole], (shares @ np.nan_to_num(flux))[whole], atol=0.01)
    np.testing.assert_allclose(error[whole] ** 2, np.diag(shares @ covariance @ shares.T)[whole], rtol=0.01)

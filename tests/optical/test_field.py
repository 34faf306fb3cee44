import numpy as np
import pytest
from astropy.table import Table
from scipy import optimize, stats

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.optical.simulate.field import field_objects, simulate_field

PLAIN = {"edge": 0, "blanks": False, "stripes": 0, "smooth_residuals": 0}
CLEAN = {"rms": 0, "blanks": False}
MIDDLE = {"x": 40.3, "y": 39.6}


def test_a_field_is_the_same_for_any_tiling():
    whole, tiled = (
        simulate_field((1100, 40, 70), seed=2, start=6000, densities={"star": 100}, tile=tile)[0].compute()
        for tile in ((1100, 40, 70), (401, 23, 31))
    )
    np.testing.assert_array_equal(whole, tiled)
    np.testing.assert_array_equal(whole.variance, tiled.variance)
    np.testing.assert_array_equal(np.isnan(whole), np.isnan(whole.variance))
    assert 0.01 < np.isnan(whole).mean() < 0.1


@pytest.mark.parametrize("kind", ["line", "lya", "oii", "galaxy"])
def test_lines_hold_their_flux_at_their_place(kind):
    source = {"kind": kind, **MIDDLE, "z": 40.4, "flux": 1000, "magnitude": np.inf, "halo_size": 0.5}
    cube, (line,) = simulate_field((80, 80, 80), [source | {"size": 0.4}], start=6000, **CLEAN)
    data = cube.values
    assert data.sum() * 1.25 == pytest.approx(line["flux"], rel=2e-3)
    z, y, x = ((data * axis).sum() / data.sum() for axis in np.indices(data.shape))
    assert (x, y) == pytest.approx((line["x"], line["y"]), abs=0.03)
    assert line["wavelength"] == pytest.approx(Geometry.of(cube).wavelength(line["z"]))
    if kind == "lya":
        spectrum = data.sum((1, 2))
        assert abs(spectrum.argmax() - line["z"]) < 0.7 and z > line["z"] + 0.05
    else:
        assert z == pytest.approx(line["z"], abs=0.02)


def test_a_star_has_the_seeing_of_the_header_and_its_magnitude():
    star = {"kind": "star", **MIDDLE, "magnitude": 20, "temperature": 6000}
    cube, truth = simulate_field((3600, 80, 80), [star], seeing=0.8, beta=2.5, **CLEAN)
    seeing, (y, x) = Geometry.of(cube).seeing, np.indices((80, 80))
    squared = 0.04 * ((x - 40.3) ** 2 + (y - 39.6) ** 2).ravel()

    def moffat(r2, peak, fwhm, beta):
        return peak * (1 + 4 * (2 ** (1 / beta) - 1) * r2 / fwhm**2) ** -beta

    for z in (0, 1500, 3599):
        (_, fwhm, beta), _ = optimize.curve_fit(moffat, squared, cube[z].values.ravel(), (100, 1, 3))
        assert (fwhm, beta) == pytest.approx((seeing.fwhm(4750 + 1.25 * z), 2.5), rel=0.01)
    assert seeing.fwhm(4750) > seeing.fwhm(7000) == pytest.approx(0.8)
    assert float(cube[1790:1810].sum()) / 20 == pytest.approx(2222, rel=0.03)  # 36.3 µJy at 7000 Å
    assert not len(truth) and list(field_objects(truth)["kind"]) == ["star"]


def test_air_and_vacuum_put_halpha_where_the_tables_do():
    source = [{"kind": "galaxy", "redshift": 0.0}]
    for vacuum, expected in ((False, 6562.8), (True, 6564.6)):
        cube, truth = simulate_field((200, 30, 30), source, start=6450, vacuum=vacuum, **CLEAN)
        assert truth["wavelength"][truth["name"] == "Halpha"][0] == pytest.approx(expected, abs=0.05)
        assert Geometry.of(cube).spectral_type == ("WAVE" if vacuum else "AWAV")


def test_a_disc_lies_and_recedes_along_its_position_angle():
    disc = {"kind": "galaxy", **MIDDLE, "z": 30, "magnitude": np.inf, "flux": 1e3, "size": 1.0, "pa": 90}
    cube, _ = simulate_field((60, 80, 80), [disc | {"axis_ratio": 0.4, "rotation": 150}], **CLEAN)
    data, (z, y, x) = cube.values, np.indices(cube.shape)
    covariance = np.cov([z.ravel(), y.ravel(), x.ravel()], aweights=np.maximum(data, 0).ravel())
    assert covariance[2, 2] > 2 * covariance[1, 1] and covariance[0, 2] < -3  # east is to the left


def test_the_noise_has_its_stated_variance_and_correlation():
    star = [{"kind": "star", "magnitude": 16, "x": 30, "y": 30}]
    options = {"start": 5400, "stripes": 0, "smooth_residuals": 0, "blanks": False}
    cube = simulate_field((400, 60, 60), star, **options)[0].compute()
    signal = simulate_field((400, 60, 60), star, rms=0, **options)[0].values
    variance = cube.variance.values
    unit = (cube.values - signal) / np.sqrt(variance)
    for part, spread in ((np.s_[:, 28:33, 28:33], 10), (np.s_[:, 0], 5), (np.s_[141:143], 10)):
        assert np.median(variance[part]) > spread * np.median(variance)
        assert unit[part].std() == pytest.approx(1, abs=0.03)
    for axis in range(3):
        lags = [(unit * np.roll(unit, lag, axis)).mean() for lag in (1, 2)]
        assert lags == pytest.approx([0.15, 0], abs=0.006)


def test_residuals_follow_the_sky_lines():
    with_them, without = (
        simulate_field((200, 100, 100), 0, start=5500, **PLAIN | extra)[0].values
        for extra in ({"stripes": 0.3}, {})
    )
    left = (with_them - without).std((1, 2))
    assert abs(5500 + 1.25 * left.argmax() - 5577.3) < 4 and left[100:].max() < 1e-3 * left.max()


def test_snr_is_that_of_the_best_filter():
    """Against the noise's measured power spectrum."""
    options = PLAIN | {"sky_lines": 0, "photon_noise": 0, "correlation": 0.2}
    source = [{"kind": "lya", "x": 20, "y": 20, "z": 15, "magnitude": np.inf, "flux": 500}]
    _, (line,) = simulate_field((40, 40, 40), source, **options)
    signal = simulate_field((40, 40, 40), source, rms=0, **options)[0].values
    noise = simulate_field((200, 160, 160), 0, **options)[0].values.reshape(5, 40, 4, 40, 4, 40)
    power = (abs(np.fft.fftn(noise, axes=(1, 3, 5))) ** 2).mean((0, 2, 4)) / 40**3
    expected = np.sqrt((abs(np.fft.fftn(signal)) ** 2 / power).mean())
    assert line["snr"] == pytest.approx(expected, rel=0.04)


def test_a_deep_field_has_steep_counts_and_its_truth_survives_a_file(tmp_path):
    _, truth = simulate_field((20, 300, 300), seed=1)
    truth.write(tmp_path / "truth.ecsv")
    objects = field_objects(Table.read(tmp_path / "truth.ecsv"))
    assert set(objects["kind"]) == {"lya", "oii", "galaxy", "passive", "star"}
    assert list(objects["x"][truth["source"] - 1]) == list(truth["x"])
    flux = np.array(objects["flux"][objects["kind"] == "lya"])
    assert abs(len(flux) - 320) < 60 and stats.kstest(flux, stats.truncpareto(1, 100, scale=60).cdf)[1] > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": [{"kind": "quasar"}]}, "kind must be"),
        ({"sources": [{"flx": 1}]}, "flx"),
        ({"sources": [{"flux": np.nan}]}, "flux must be"),
        ({"sources": [{"z": 3, "redshift": 1}]}, "only one"),
        ({"sources": -1}, "sources must"),
        ({"densities": {"stars": 3}}, "densities"),
        ({"shape": (10, 10**5, 10**5)}, "over 200,000"),
        ({"shape": (10**4, 10, 10)}, "run past"),
        ({"beam": 3}, "has no"),
        ({"seeing": "1"}, "seeing must"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(CubeflowError, match=message):
        simulate_field(**options)

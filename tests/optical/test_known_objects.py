"""`measure` on objects at known places, measurements for a paper, and a user's own redshifts and lines."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy import optimize, signal, stats

import cubeflow
from cubeflow.optical.measure.renaming import with_redshift
from cubeflow.optical.psf.moffat import moffat

PLANES, START, SIDE = 1300, 5400, 32
WAVES = START + 1.25 * np.arange(PLANES)
OXYGEN = {4862.68: 1000, 4960.30: 1000, 5008.24: 3000}


def sky(seed=0):
    options = {"start": START, "vacuum": True, "edge": 0, "blanks": False, "sky_lines": 0, "seed": seed}
    return cubeflow.simulate_field((PLANES, SIDE, SIDE), 0, seeing=0.7, seeing_slope=0, **options)[
        0
    ].compute()


def star(x, y):
    rows, columns = np.indices((SIDE, SIDE))
    return moffat((columns - x) ** 2 + (rows - y) ** 2, 3.5, 2.8)


def lines(fluxes, redshift, fwhm_kms=150):
    """With MUSE's line spread, by Bacon et al. (2017)."""
    centres = np.array(list(fluxes)) * (1 + redshift)
    fwhm = np.hypot(centres * fwhm_kms / 299792, np.polyval([5.866e-8, -9.187e-4, 6.040], centres))
    return stats.norm.pdf(WAVES[:, None], centres, fwhm / 2.3548) @ np.array(list(fluxes.values()))


def with_objects(*objects, seed=0):
    return sky(seed) + sum(np.multiply.outer(spectrum + 0 * WAVES, image) for spectrum, image in objects)


def named(table, name, source=1):
    (row,) = table[(table["name"] == name) & (table["source"] == source)]
    return row


@pytest.fixture(scope="module")
def pair():
    """An emitter, and 0.6 arcsec from it an object without lines."""
    return with_objects((lines(OXYGEN, 0.3) + 10, star(14, 16)), (8, star(17, 16)))


@pytest.fixture(scope="module")
def found(pair):
    return cubeflow.find(pair, progress=False)


def test_a_list_of_places_gives_redshifts_lines_and_spectra(pair, tmp_path, cli):
    cubeflow.write_fits(pair, tmp_path / "cube.fits")
    ra, dec = pair.cubeflow.wcs.celestial.wcs_pix2world([17, 14, 90, 14.1], [16, 16, 5, 16], 0)
    Table({"ID": ["b", "a", "off", "twin"], "RA": ra, "DEC": dec}).write(tmp_path / "list.csv")
    assert "2 of 4 measured, 1 with a redshift" in cli("measure cube.fits list.csv -o .")[1]
    catalog, table = (Table.read(tmp_path / f"measure_{name}.ecsv") for name in ("catalog", "lines"))
    assert catalog["redshift"].tolist() == [None, pytest.approx(0.3, abs=5e-5), None, None]
    assert (catalog["kind"][1], catalog["blended_with"][3]) == ("galaxy", "a")
    assert set(table["source"]) == {"a"}
    assert named(table, "[OIII]5007", "a")["flux"] == pytest.approx(3000, rel=0.06)
    absent = named(table, "[OIII]4363", "a")
    assert not absent["detected"]
    assert absent["flux_limit"] == pytest.approx(max(absent["flux"], 0) + 3 * absent["flux_err"])
    with fits.open(tmp_path / "measure_spectra.fits") as hdus:
        flux, variance, model, level = (hdus[n].data for n in ("INTENSITY", "VARIANCE", "MODEL", "CONTINUUM"))
        np.testing.assert_allclose(hdus["WAVELENGTH"].data[0], WAVES)
        assert hdus[0].header["VACUUM"] is True
        assert hdus["FIBRES"].data["RA"] == pytest.approx(np.radians(ra))
        assert np.std((flux - model)[:2] / np.sqrt(variance[:2]), axis=1) == pytest.approx(1, abs=0.1)
        assert np.median(level[:2], axis=1) == pytest.approx([8, 10], rel=0.15)
        assert np.isnan(flux[2]).all()


def test_a_spectrum_of_two_galaxies_is_sure_of_neither():
    other = {3727.09: 3000, 3729.88: 4000, 3869.86: 700, 4102.89: 400}
    spectrum = lines(OXYGEN | {4341.68: 450, 4472.73: 150}, 0.3) / 2 + lines(other, 0.66) + 20
    (row,) = cubeflow.measure(with_objects((spectrum, star(16, 16))), {"x": [16], "y": [16]}).catalog
    assert (row["redshift"], row["redshift_2"]) == pytest.approx((0.66, 0.3), abs=3e-4)
    assert 0.5 <= row["redshift_probability"] < 0.97
    assert row["flag"] & cubeflow.Flag.BLENDED


def test_a_given_redshift_gives_unbiased_limits():
    places = {"x": np.tile(np.arange(4, 32, 8), 4), "y": np.repeat(np.arange(4, 32, 8), 4)}
    result = cubeflow.measure(sky(), places | {"redshift": np.linspace(0.3, 0.4, 16)}, progress=False)
    snr = result.lines["snr"]
    assert len(snr) > 100
    assert (snr.mean(), snr.std()) == pytest.approx((0, 1), abs=0.2)


def test_an_unlisted_neighbour_keeps_its_light():
    cube = with_objects((lines(OXYGEN, 0.3) * 5 + 100, star(12, 16)), (5, star(17, 16)))
    result = cubeflow.measure(cube, {"x": [17], "y": [16]}, progress=False)
    assert (result.catalog["redshift"].tolist(), len(result.lines)) == ([None], 0)


def test_an_object_does_not_take_the_redshift_of_the_halo_that_it_lies_on():
    halo = np.exp(-np.hypot(*(np.indices((SIDE, SIDE)) + 30)) / 80) / 3
    cube = with_objects((lines(OXYGEN, 0.3) / 10 + 10, halo), (lines(OXYGEN, 0.2), star(22, 10)))
    result = cubeflow.measure(cube, {"x": [10, 22], "y": [20, 10]}, size=0.7, progress=False)
    assert result.catalog["redshift"].tolist() == [None, pytest.approx(0.2, abs=1e-4)]
    assert named(result.lines, "[OIII]5007", 2)["flux"] == pytest.approx(3000, rel=0.15)


def test_a_lines_own_photon_noise_does_not_spoil_the_deblending(pair):
    light = np.multiply.outer(100 * lines(OXYGEN, 0.3), star(14, 16))
    cube = (pair + light).assign_coords(variance=pair.variance + light / 300)
    places = {"x": [14, 17], "y": [16, 16]}
    flux = cubeflow.extract_spectra(cube, cubeflow.measure_noise(cube), places, deblend=True).flux.values
    assert 1.25 * flux[:, abs(WAVES - 6510.7) < 8].sum(1) / 303000 == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("offset", [0, 1.5])
def test_a_sharp_image_parts_a_knot_from_the_bar_that_it_lies_on(offset):
    y, x = (np.indices((5 * SIDE, 5 * SIDE)) - 2) / 5
    shapes = [
        np.exp(-((x - 15) ** 2) / 18 - (y - 15) ** 2 / 0.3),
        np.exp(-((x - 17) ** 2 + (y - 17.2) ** 2) / 0.1),
    ]
    shapes = [each / each.sum() for each in shapes]
    seeing = moffat(np.add.outer(*[(np.arange(-100, 101) / 5) ** 2] * 2), 3.5, 2.8)
    bar, knot = (signal.fftconvolve(each, seeing, "same")[2::5, 2::5] for each in shapes)
    cube = with_objects((lines(OXYGEN, 0.3) * 3 + 100, bar), (lines(OXYGEN, 0.2) + 30, knot))
    wcs = WCS(cube.cubeflow.wcs.celestial.to_header())
    wcs.wcs.crpix, wcs.wcs.pc = 5 * (wcs.wcs.crpix - [offset, 0]) - 2, wcs.wcs.get_pc() / 5
    labels = np.select([shapes[1] > 1e-5, shapes[0] > 1e-6], [40, 7])
    images = {"segmentation": (labels, wcs), "image": (100 * shapes[0] + 30 * shapes[1], wcs)}
    result = cubeflow.measure(cube, **images, image_fwhm=0.01, progress=False)
    assert result.catalog.meta["offset_pixels"] == pytest.approx([-offset, 0], abs=0.1)
    assert dict(result.catalog.iterrows("id", "redshift")) == pytest.approx({7: 0.3, 40: 0.2}, abs=1e-4)
    fluxes = [named(result.lines, "[OIII]5007", label)["flux"] for label in (7, 40)]
    assert fluxes == pytest.approx([9000, 3000], rel=0.06)
    assert "" not in result.lines["name"]


@pytest.mark.parametrize("ratio", [0.6, 1.4])
def test_a_doublet_gives_both_members_and_the_intrinsic_width(ratio):
    cube = with_objects((lines({3727.09: 2000, 3729.88: 2000 * ratio}, 0.7, 110), star(16, 16)))
    listed = {"x": [16], "y": [16], "size": [0.7], "redshift": [0.7]}
    for result in (cubeflow.find(cube, progress=False), cubeflow.measure(cube, listed, progress=False)):
        row = named(result.lines, "[OII]3727")
        assert (row["flux_blue"], row["flux_red"]) == pytest.approx((2000, 2000 * ratio), rel=0.08)
        assert abs(row["doublet_ratio"] - ratio) < 3 * row["doublet_ratio_err"] < 0.2
        assert abs(row["intrinsic_fwhm"] - 110) < 3 * row["intrinsic_fwhm_err"] < 25
        assert result.catalog["redshift"][0] == pytest.approx(0.7, abs=6e-5)


def test_lyman_alpha_is_known_by_its_asymmetry():
    shape = stats.skewnorm(4, 6000, 6).pdf
    peak = optimize.minimize_scalar(lambda w: -shape(w), bounds=(5990, 6020)).x
    blue, red = (optimize.brentq(lambda w: shape(w) - shape(peak) / 2, peak, end) for end in (5950, 6050))
    cube = with_objects((4000 * shape(WAVES), star(10, 10)), (lines({6400: 4000}, 0, 300), star(22, 22)))
    result = cubeflow.measure(cube, {"x": [10, 22], "y": [10, 22]}, progress=False)
    assert result.catalog["redshift"].tolist() == [pytest.approx(peak / 1215.67 - 1, abs=1e-3), None]
    assert named(result.lines, "Lyalpha")["asymmetry"] == pytest.approx((red - peak) / (peak - blue), rel=0.1)
    assert named(result.lines, "", 2)["asymmetry"] == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def lone():
    """A plain lone line, and a galaxy at a redshift of 0.3."""
    cube = with_objects((lines({6564.61: 300}, 0.05), star(10, 10)), (lines(OXYGEN, 0.3), star(22, 22)))
    noise = cubeflow.measure_noise(cube)
    return cube, cubeflow.find_lines(cube, noise), noise


def test_a_range_names_a_lone_line_and_forces_no_interloper(lone):
    assert cubeflow.measure_lines(*lone)[0]["redshift"].tolist() == [pytest.approx(0.3, abs=1e-4), None]
    listed = cubeflow.measure(lone[0], {"x": [22, 10], "y": [22, 10]}, redshift_range="0,0.1", progress=False)
    for catalog in (cubeflow.measure_lines(*lone, redshift_range=(0, 0.1))[0], listed.catalog):
        assert catalog["redshift"].tolist() == [None, pytest.approx(0.05, abs=1e-4)]
        assert (catalog["redshift_2"][0], catalog["line"][1]) == (pytest.approx(0.3, abs=3e-4), "Halpha")


def test_a_users_own_lines_give_a_redshift(tmp_path):
    cube = with_objects((lines({5722.3: 1500, 6088.7: 2500, 6376.3: 1200}, 0.04), star(16, 16)))
    (tmp_path / "lines.csv").write_text(
        "Name;Wavelength air\n[FeVII]5721;5720,7\n[FeVII]6087;6087,0\n[FeX]6374;6374,5\nHa;6562,8\n"
    )
    noise, options = cubeflow.measure_noise(cube), {"line_list": tmp_path / "lines.csv"}
    catalog, table = cubeflow.measure_lines(cube, cubeflow.find_lines(cube, noise), noise, **options)
    assert list(catalog["redshift"]) == pytest.approx([0.04], abs=5e-5)
    assert list(table["name"]) == ["[FeVII]6087", "[FeVII]5721", "[FeX]6374"]
    table = cubeflow.measure(cube, {"x": [16], "y": [16]}, **options, progress=False).lines
    seen = {"[FeVII]5721": True, "[FeVII]6087": True, "[FeX]6374": True, "Halpha": False}
    assert dict(table.iterrows("name", "detected")) == seen


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"redshift_range": "3,1"}, "must be LOW,HIGH"),
        ({"line_list": ["Halpha", "unobtainium"]}, "unobtainium"),
        ({"line_list": {"wavelength": [0.6563]}}, "can give a unit"),
        ({"line_list": {"name": ["Halpha"], "wavelength": [5007.0 + 900]}}, "Halpha lies at"),
        ({"stack": True}, "needs a list of single lines"),
        ({"segmentation": "labels.fits"}, "go together"),
    ],
)
def test_bad_requests_name_their_cause(pair, options, cause):
    with pytest.raises(cubeflow.CubeflowError, match=cause):
        cubeflow.measure(pair, {"x": [14], "y": [16]}, **options)


def test_a_users_redshift_renames_and_measures_the_lines_again(found):
    given, flux = (found.cube, found.noise), named(found.lines, "[OIII]5007")["flux"]
    catalog, table = with_redshift(*given, found.catalog, found.lines, {1: 1.3 * 5008.24 / 6564.61 - 1})
    assert (catalog["line"][0], catalog["redshift_probability"][0]) == ("Halpha", np.ma.masked)
    assert sorted(table["name"]) == ["", "", "Halpha"]
    catalog, table = with_redshift(*given, catalog, table, {1: 0.3})
    assert (catalog["redshift"][0], catalog["n_lines"][0]) == (0.3, 3)
    assert named(table, "[OIII]5007")["flux"] == pytest.approx(flux, rel=0.06)
    catalog, table = with_redshift(None, None, catalog, table, {1: np.nan})
    assert (catalog["redshift"][0], set(table["name"])) == (np.ma.masked, {""})
    assert found.catalog["redshift"][0] == pytest.approx(0.3, abs=1e-4)


def test_a_run_is_exported_as_marz_reads_it(found, tmp_path):
    cubeflow.export(found, tmp_path / "run_marz.fits")
    with fits.open(tmp_path / "run_marz.fits") as hdus:
        assert {"INTENSITY", "VARIANCE", "SKY", "WAVELENGTH", "FIBRES"} <= {hdu.name for hdu in hdus}
        assert hdus["INTENSITY"].shape == hdus["VARIANCE"].shape == (len(found.catalog), PLANES)
        assert set(hdus["FIBRES"].data["TYPE"]) == {"P"}
        lines_only = (hdus["MODEL"].data - hdus["CONTINUUM"].data)[0]
        assert 1.25 * lines_only.sum() == pytest.approx(5000, rel=0.15)


def test_a_search_gains_limits_for_the_lines_that_it_does_not_list(pair, found):
    table = cubeflow.measure(pair, found, spectra=True, progress=False).lines
    assert set(table["name"][table["snr"] > 5]) == set(found.lines["name"])
    assert 0 < named(table, "Hgamma")["flux_limit"] < 100


def test_a_quasars_line_keeps_its_core_and_its_wings():
    broad = sum(lines({1549: 2e4, 1908: 1e4}, 2.6, width) for width in (2200, 6000))
    listed = {"x": [16], "y": [16], "redshift": [2.6], "kind": ["quasar"]}
    result = cubeflow.measure(with_objects((broad + 100, star(16, 16))), listed, progress=False)
    assert named(result.lines, "CIV1549")["flux"] == pytest.approx(4e4, rel=0.08)


@pytest.mark.parametrize("method", ["matched", "selfi"])
def test_a_search_takes_the_range_and_keeps_it_in_its_run(pair, tmp_path, method):
    cubeflow.find(pair, tmp_path, method=method, redshift_range=(1, 2), progress=False)
    row = cubeflow.open_run(tmp_path).catalog[0]
    assert (row["redshift"], row["redshift_2"]) == (np.ma.masked, pytest.approx(0.3, abs=1e-4))

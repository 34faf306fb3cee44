"""Products, exports, marks and pictures of an optical run."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits, votable
from astropy.table import Table
from mpdaf.obj import Cube
from mpdaf.sdetect import Source

import cubeflow
from cubeflow.io.tables.positions import as_table, locate_sources
from cubeflow.optical.simulate.field import simulate_field
from cubeflow.run.result import OpticalResult
from tests.exports.test_export import assert_valid
from tests.viz.test_report import read

OBJECTS = [
    {"kind": "galaxy", "x": 14.2, "y": 15.6, "redshift": 0.3, "flux": 1500, "magnitude": 24, "size": 0.1},
    {"kind": "line", "x": 36.0, "y": 30.4, "wavelength": 6700, "flux": 600},
    {"kind": "star", "x": 38.0, "y": 10.0, "magnitude": 23},
]


def search_field(folder):
    cube, _ = simulate_field((400, 44, 52), OBJECTS, start=6250, seed=1, edge=0, blanks=False)
    return cubeflow.find(
        cubeflow.write_fits(cube, folder / "cube.fits"), folder / "run", min_reliability=0.99, progress=False
    )


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """The reopened run, and the ids of the three objects."""
    folder = tmp_path_factory.mktemp("field")
    first, result = search_field(folder), cubeflow.open_run(folder / "run")
    np.testing.assert_array_equal(result.noise.white, first.noise.white)
    assert result.source(1).images.identical(first.source(1).images)
    x, y = result.catalog["x"], result.catalog["y"]
    return result, [
        int(result.catalog["id"][np.hypot(x - each["x"], y - each["y"]).argmin()]) for each in OBJECTS
    ]


def test_images_and_spectra_hold_the_simulated_flux(field):
    result, (_, line, star) = field
    source = result.source(line)
    image, spectrum = source.images["narrow_band"][0], source.spectrum
    near = np.hypot(image.x - 36, image.y - 30.4) < 8
    assert float(image.where(near).sum()) == pytest.approx(600, rel=0.15)
    assert spectrum["flux_density"][abs(spectrum["wavelength"] - 6700) < 6].sum() * 1.25 == pytest.approx(
        600, rel=0.08
    )
    assert float((image / source.images["narrow_band_err"][0]).where(~near).std()) == pytest.approx(
        1, abs=0.15
    )
    assert result.source(star).images.sizes["line"] == 0
    assert result.source(star).spectrum["flux_density"].mean() > 5 * abs(np.median(spectrum["flux_density"]))


def test_files_hold_what_a_source_does(field, tmp_path):
    result, (galaxy, _, star) = field
    folder, source = cubeflow.write_products(result, tmp_path), result.source(galaxy)
    path = folder / f"sources/source-{galaxy:05d}.fits"
    assert source.write(tmp_path / "one.fits").read_bytes() == path.read_bytes()
    np.testing.assert_allclose(fits.getdata(path, "LINE2"), source.images["narrow_band"][1], rtol=1e-6)
    assert fits.getval(path, "LINE", "LINE1") == source.lines["name"][0]
    wavelength = cubeflow.Geometry.of(cubelet := cubeflow.open_cube(path)).wavelength(len(cubelet) // 2)
    assert wavelength == pytest.approx(source.lines["wavelength"][0], abs=2)
    cubeflow.write_products(result, tmp_path, ids=[star], whole_band=True, overwrite=True)
    whole = cubeflow.open_cube(folder / f"sources/source-{star:05d}.fits")
    np.testing.assert_array_equal(whole["variance"], result.source(star).cubelet["variance"])


@pytest.mark.filterwarnings("ignore:The WCS transformation has more axes")  # from get_FSF
def test_mpdaf_reads_the_sources_and_they_come_back_as_positions(field, tmp_path):
    result, (galaxy, _, _) = field
    folder, ours = cubeflow.export(result, tmp_path, format="mpdaf"), result.source(galaxy)
    source = Source.from_file(str(folder / f"source-{galaxy:05d}.fits"))
    assert (source.z["Z"][0], list(source.lines["LINE"])) == (
        pytest.approx(0.3, abs=2e-4),
        list(ours.lines["name"]),
    )
    spectrum, image = source.spectra[source.REFSPEC], source.images["NB_LINE_1"]
    assert spectrum.wave.coord(spectrum.data.argmax(), unit=u.AA) == pytest.approx(
        source.lines["LBDA_OBS"][0], abs=1.5
    )
    np.testing.assert_allclose(spectrum.var, ours.spectrum["flux_density_err"] ** 2, rtol=1e-5)
    peak = image.wcs.pix2sky(np.unravel_index(image.data.argmax(), image.shape))[0]
    assert peak == pytest.approx([source.DEC, source.RA], abs=0.4 / 3600)
    cubelet, whole = source.cubes["MUSE_CUBE"], Cube(result.record["input"]["path"])
    z, y, x = whole.wave.pixel(cubelet.wave.coord(3)), *whole.wcs.sky2pix(cubelet.wcs.pix2sky([4, 5]))[0]
    assert cubelet.var[3, 4, 5] == whole.var[round(z), round(y), round(x)]
    assert source.get_FSF().get_fwhm(6500) == pytest.approx(result.noise.seeing.fwhm(6500))
    back = cubeflow.read_sources(folder)
    assert all(
        back[name].tolist() == result.catalog[name].tolist() for name in ("id", "ra", "dec", "z", "continuum")
    )
    assert back["wavelength"].count() == (result.catalog["n_lines"] > 0).sum()
    again = locate_sources(as_table(folder), result.geometry)
    for axis in "xyz":
        np.testing.assert_allclose(again[axis][:2], result.catalog[axis][:2], atol=0.01)


@pytest.mark.filterwarnings("ignore:The unit .* has been deprecated in the VOUnit")  # erg and Angstrom
def test_tables_carry_the_lines(field, tmp_path):
    result, (galaxy, _, _) = field
    path = cubeflow.export(result.folder, tmp_path / "a.vot", ids=[galaxy])
    assert_valid(path)
    catalog, lines = (each.to_table() for each in votable.parse(path).iter_tables())
    assert (list(catalog["id"]), len(lines)) == ([galaxy], catalog["n_lines"][0])
    assert lines["flux"].unit == result.lines["flux"].unit
    assert (
        Table.read(cubeflow.export(result, tmp_path / "a.fits"), hdu="LINES")["flux"].tolist()
        == result.lines["flux"].tolist()
    )
    assert cubeflow.export(result, tmp_path / "a.reg").read_text().count("ellipse") == len(result.catalog)


def test_report_and_plots(field, tmp_path):
    result, ids = field
    page = read(cubeflow.write_report(result, tmp_path / "a.html"))
    assert [page.views[n - 1]["maps"][0]["title"] == "White light" for n in ids] == [False, False, True]
    assert sum(page.data["peaks"]["positive"]) == (result.peak_snr > 0).sum()
    page.write_marks(tmp_path / "marks.csv", {n - 1: "reject,,," for n in ids[::2]})
    kept = result.marked(tmp_path / "marks.csv")
    assert (list(kept.catalog["id"]), set(kept.lines["source"])) == ([ids[1]], {ids[1]})
    assert [len(item.plot().axes) for item in (result, result.source(ids[1]), result.source(ids[2]))] == [
        3,
        5,
        2,
    ]
    assert "image/png" in result.source(ids[0])._repr_html_()
    with pytest.raises(cubeflow.CubeflowError, match="run `find` again"):
        replace(result, noise=None).source(1)


def test_rejecting_a_line_spares_the_galaxy_behind_it():
    catalog = Table(
        {"id": [1, 2], "x": [5.0, 40], "y": [5.0, 5], "n_lines": [2, 0], "redshift": [0.3, np.nan]}
    )
    lines = Table({"source": [1, 1], "wavelength": [6510.0, 6447]})
    for mark, kept in (
        ({"x": 5, "wavelength": 7000}, [1, 2]),
        ({"x": 40, "wavelength": 7000}, [1, 2]),
        ({"x": 5, "wavelength": 0}, [1, 2]),
        ({"x": 5, "wavelength": 6511}, [2]),
        ({"x": 5, "wavelength": 6447, "velocity": 0.3 * 299_792}, [2]),
        ({"x": 40, "wavelength": 0}, [1]),
    ):
        marks = Table([mark | {"mark": "reject", "y": 5}])
        assert list(OpticalResult(catalog, lines=lines).marked(marks).catalog["id"]) == kept


def test_a_stored_optical_run_opens():
    result = cubeflow.open_run(Path(__file__).parents[1] / "formats/run-1-optical")
    assert (result.lines["wavelength"][0], result.peak_snr.max() > 20) == (pytest.approx(6400, abs=0.5), True)
    assert (result.noise.white.shape, result.noise.seeing.fwhm(6400)) == (
        (24, 24),
        pytest.approx(0.67, abs=0.02),
    )
    assert np.nanstd(result.noise.white / result.noise.white_error) == pytest.approx(1, abs=0.3)


def test_mpdaf_holds_selfis_ellipse(field, tmp_path):
    result, (galaxy, _, _) = field
    image = np.zeros((1, 5, 5), "float32")
    image[0, 1, 3] = 1
    objects = Table({"id": [galaxy], "sersic": [2.0], "x_first": [11], "y_first": [15]})
    run = replace(result, selfi=SimpleNamespace(objects=objects, profiles=image))
    source = Source.from_file(
        str(cubeflow.export(run, tmp_path, format="mpdaf") / f"source-{galaxy:05d}.fits")
    )
    assert (source.tables["SELFI"]["sersic"][0], source.images["SERSIC"].data[1, 3]) == (2, 1)
    place = result.geometry.wcs.celestial.wcs_pix2world([[14, 16]], 0)
    np.testing.assert_allclose(source.images["SERSIC"].wcs.pix2sky([1, 3])[:, ::-1], place, atol=1e-8)

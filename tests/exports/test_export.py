"""Each export, read by the program that it is for; marks; and HI masses."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import csv
import shutil
from io import StringIO
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import regions
from astropy.coordinates import FK4, SkyCoord, SpectralCoord
from astropy.cosmology import FlatLambdaCDM, Planck18
from astropy.io import fits, votable
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from mpdaf.sdetect import Source

import cubeflow
from cubeflow import CubeflowError
from cubeflow.run.result import RadioResult
from tests.runs import GALAXIES, NAMES, rename, run, saved_run, search  # noqa: F401

STORED = Path(__file__).parents[1] / "formats"


def assert_valid(path):
    assert votable.validate(str(path), output=(report := StringIO())), report.getvalue()


@pytest.mark.parametrize("suffix", ["vot", "fits", "csv"])
def test_a_table_holds_the_whole_catalogue(run, suffix):
    ours, path = Table.read(run / "catalog.ecsv"), cubeflow.export(run, run / f"all.{suffix}")
    theirs = Table.read(path)
    for name in ours.colnames:
        assert theirs[name].tolist() == ours[name].tolist(), name
        assert suffix == "csv" or theirs[name].unit == ours[name].unit
    if suffix == "vot":
        assert_valid(path)
        document = votable.parse(path)
        assert all(field.ucd for field in document.get_first_table().fields)
        assert "H0 = 67" in {info.name: info.value for info in document.iter_info()}["cosmology"]
    assert suffix != "csv" or theirs["flux_unit"][0] == "Jy Hz"
    assert suffix != "fits" or theirs.meta["ZFRAME"] == ours.meta["spectral_frame"]


@pytest.mark.parametrize("format", ["votable", "fits", "csv", "ds9", "sdc2", "sofia", "mpdaf"])
def test_every_format_takes_an_old_run_and_an_empty_one(run, tmp_path, format):
    old = cubeflow.export(STORED / "run-1", tmp_path / "old", format=format)
    empty = cubeflow.export(cubeflow.open_run(run).select(slice(0)), tmp_path / "empty", format=format)
    if format == "mpdaf":
        assert (len(cubeflow.read_sources(old)), list(empty.iterdir())) == (1, [])
    elif format == "ds9":
        assert [len(regions.Regions.read(path, "ds9")) for path in (old, empty)] == [1, 0]
    else:
        kind = {"sofia": "votable", "sdc2": "ascii.basic"}.get(format, format)
        assert [len(Table.read(path, format=kind)) for path in (old, empty)] == [1, 0]


def test_names_stay_text(run):
    rename(run)
    with cubeflow.export(run, run / "a.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [NAMES[0], f"'{NAMES[1]}", NAMES[2]]
    assert float(rows[0]["dec"]) < 0
    for path in (cubeflow.export(run, run / "a.vot"), cubeflow.export(run, run / "sofia", format="sofia")):
        assert_valid(path)
        assert list(Table.read(path)["name"]) == NAMES
    assert list(Table.read(cubeflow.export(run, run / "a.fits"))["name"][:2]) == NAMES[:2]
    labels = [each.meta["text"] for each in regions.Regions.read(cubeflow.export(run, run / "a.reg"))]
    assert (len(labels), labels[0]) == (3, f"1 {NAMES[0]}")


@pytest.mark.parametrize(
    "cards", [{}, {"RADESYS": "FK5", "EQUINOX": 1975}, {"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}]
)
def test_regions_lie_on_the_galaxies_in_any_frame(saved_run, tmp_path, cards):
    cube = cubeflow.open_cube(saved_run / "cube.fits", cards=cards)[:96, :, :50]
    result, wcs = search(cube, None), cube.cubeflow.wcs.celestial
    region = regions.Regions.read(cubeflow.export(result, tmp_path / "a.reg"))[0].to_pixel(wcs)
    assert region.center.xy == pytest.approx((GALAXIES[0]["x"], GALAXIES[0]["y"]), abs=0.3)
    assert region.angle.to_value(u.deg) % 180 == pytest.approx(GALAXIES[0]["pa"] + 90, abs=8)
    assert region.width > 1.3 * region.height
    assert_valid(cubeflow.export(result, tmp_path / "a.vot"))


def test_sofia_has_sofias_names_units_and_angles(run):
    path, ours = cubeflow.export(run, run / "out/field_cat.xml"), Table.read(run / "catalog.ecsv")
    theirs, folder = Table.read(path), path.parent
    text = Table.read(folder / "field_cat.txt", format="ascii", header_start=18)
    np.testing.assert_allclose(text["freq"], theirs["freq"], rtol=1e-9)
    np.testing.assert_allclose(theirs["w20"] / theirs["freq"] * 299_792.458, ours["w20"], rtol=1e-6)
    first, stem = theirs[0], folder / "field_cubelets/field_1"
    mom0, header = fits.getdata(f"{stem}_mom0.fits", header=True)
    per_beam = np.pi / 4 / np.log(2) * header["BMAJ"] * header["BMIN"] / header["CDELT2"] ** 2
    assert (header["BUNIT"], mom0.sum() / per_beam) == ("Jy/beam*Hz", pytest.approx(first["f_sum"], rel=1e-4))
    assert np.loadtxt(f"{stem}_spec.txt")[:, 2].sum() * 30e3 == pytest.approx(first["f_sum"], rel=1e-4)
    inside = fits.getdata(f"{stem}_cube.fits")[fits.getdata(f"{stem}_mask.fits") == 1]
    assert (first["n_pix"], first["f_max"]) == (len(inside), pytest.approx(inside.max()))
    # Frequency rises with the channel here, so SoFiA's angle is that of the approaching side.
    assert first["kin_pa"] == pytest.approx(GALAXIES[0]["pa"] + 180, abs=8)
    assert fits.getdata(folder / "field_chan.fits").sum() == ours["n_voxels"].sum()


@pytest.mark.filterwarnings("ignore:No physical unit")
def test_mpdaf_reads_a_radio_source(run):
    folder, ours = cubeflow.export(run, run / "sources", format="mpdaf"), Table.read(run / "catalog.ecsv")
    source = Source.from_file(str(folder / "source-00002.fits"))
    assert (source.ID, source.RA, source.z["Z"][0]) == pytest.approx((2, ours["ra"][1], ours["redshift"][1]))
    spectrum = source.spectra["MASK"]
    assert np.average(spectrum.wave.coord(), weights=spectrum.data) == pytest.approx(ours["freq"][1], abs=3e4)
    source.RA += 1e-4
    source.write(str(folder / "source-00002.fits"))
    back = cubeflow.read_sources(folder)
    np.testing.assert_allclose(back["ra"] - ours["ra"], [0, 1e-4, 0], atol=1e-10)
    assert all(back[name].tolist() == ours[name].tolist() for name in ("id", "name", "x", "flux", "flux_net"))
    with pytest.raises(CubeflowError, match="not an MPDAF Source file"):
        cubeflow.read_sources(cubeflow.export(run, run / "a.fits"))


def test_hi_mass_against_astropy():
    velocity = np.array([100.0, 2000, 90_000])
    meta = {"rest_hz": 1.420405752e9, "spectral_frame": "BARYCENT"}
    columns = {"l": [0, 264.021, 84.021], "b": [0, 48.253, -48.253], "velocity": velocity * u.km / u.s}
    catalog, z = Table(columns | {"flux": [1, 1, 1] * u.Jy * u.kHz}, meta=meta), velocity / 299_792.458
    for given_, model in (
        (None, FlatLambdaCDM(67, 0.32)),
        ("planck18", Planck18),
        ("70,0.3", FlatLambdaCDM(70, 0.3)),
    ):
        masses = cubeflow.hi_mass(catalog, given_)["hi_mass"]
        assert masses.mask.tolist() == [True, False, False]
        np.testing.assert_allclose(
            masses[1:], 49.8e3 * model.luminosity_distance(z[1:]).value ** 2, rtol=1e-4
        )
    assert cubeflow.hi_mass(catalog, distance=[7, np.nan, np.nan])["hi_mass"][0] == pytest.approx(49.8e3 * 49)
    moved = cubeflow.hi_mass(catalog, frame="cmb")
    np.testing.assert_allclose(
        (1 + moved["redshift"][1:]) / (1 + z[1:]) - 1, [1.2344e-3, -1.2328e-3], rtol=1e-4
    )
    assert moved.meta["redshift_frame"] == "CMB"
    target = SkyCoord(catalog["l"][1], catalog["b"][1], 1e9, unit=("deg", "deg", "pc"), frame="galactic")
    still = SkyCoord(0, 0, 0, unit="m", representation_type="cartesian")
    with pytest.warns(match="No velocity defined"):
        seen = SpectralCoord(
            1 / (1 + z[1]) * u.Hz, observer=still, target=target
        ).with_observer_stationary_relative_to("lsrk")
    assert cubeflow.hi_mass(catalog, frame="LSRK")["redshift"][1] == pytest.approx(
        1 / seen.value - 1, abs=1e-7
    )
    catalog.meta["rest_hz"] = 115e9
    assert cubeflow.hi_mass(catalog)["hi_mass"].mask.all()


def write_marks(path, catalog, verdicts):
    rows = [
        f"{word},{row['ra']},{row['dec']},{row['freq'] / 1e6}"
        for word, row in zip(verdicts, catalog, strict=True)
    ]
    path.write_text("\n".join(["mark,ra,dec,freq_mhz", *rows]))


def test_marks_apply_by_position_to_exports_products_and_reruns(cli, run, saved_run):
    first = cubeflow.open_run(run)
    write_marks(run / "marks.csv", first.catalog, ["reject", "", "accept"])
    for options, ids in (
        ("", [2, 3]),
        ("--only-accepted", [3]),
        ("--no-marks", [1, 2, 3]),
        ("--id 1,2", [2]),
    ):
        assert cli(f"export run -o a.csv --overwrite {options}")[0] == 0
        assert list(Table.read("a.csv")["id"]) == ids
    assert np.unique(fits.getdata(cubeflow.write_products(run) / "mask.fits")).tolist() == [0, 2, 3]
    # Other pixels, and a search whose second source lies on the line of sight of the rejected one.
    again = search(first.cube[5:, 3:, ::-1], run, overwrite=True)
    assert list(again.catalog["mark"]) == ["", "accept"]
    np.testing.assert_allclose(again.catalog["freq"], first.catalog["freq"][1:], atol=6e4)
    assert cubeflow.open_run(run, again.cube).source(3).mask.sum() == again.catalog["n_voxels"][1]


@given(st.integers(0, 1000))
def test_each_mark_finds_its_own_source_in_another_frame(seed):
    rng = np.random.default_rng(seed)
    places = SkyCoord(
        rng.uniform(-0.1, 0.1, 60), rng.uniform(-0.1, 0.1, 60) + rng.choice([0, 80]), unit="deg"
    )
    freq, rejected, order = rng.uniform(1000, 1400, 60), rng.random(60) < 0.5, rng.permutation(60)
    marks = Table(
        {
            "mark": np.where(rejected, "Rejected", ""),
            "RA": places.ra.deg,
            "dec": places.dec.deg,
            "freq": freq * u.MHz,
        }
    )
    found = places.directional_offset_by(rng.uniform(0, 6, 60) * u.rad, 3 * u.arcsec).transform_to(FK4())
    catalog = Table(
        {"id": np.arange(60), "ra": found.ra.deg, "dec": found.dec.deg, "freq": (freq + 0.05) * u.MHz}
    )
    catalog.meta = {"sky_frame": "FK4 1950", "beam_arcsec": 7}
    assert sorted(RadioResult(catalog[order]).marked(marks).catalog["id"]) == list(np.flatnonzero(~rejected))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Mark;RA;Dec\r\nReject ;150,00030;-25,00150\r\n", "utf-8-sig"),
        ("mark\tx\ty\nrejected\t30\t25", "utf-16"),
    ],
)
def test_marks_as_a_spreadsheet_saves_them(tmp_path, text, encoding):
    (tmp_path / "marks.csv").write_bytes(text.encode(encoding))
    assert not len(cubeflow.open_run(STORED / "run-1").marked(tmp_path / "marks.csv").catalog)


def test_a_mark_takes_only_the_nearest_source():
    catalog = Table({"id": [1, 2, 3], "x": [10.0, 11.5, 10], "y": [5.0, 5, 5], "z": [20.0, 20, 60]})
    marks = Table({"mark": ["reject"], "x": [11], "y": [5], "z": [21]})
    assert list(RadioResult(catalog).marked(marks).catalog["id"]) == [1, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("verdict,ra,dec\nreject,1,2", "need the columns mark"),
        ("mark,ra,dec\nmaybe,1,2", "mark 1 must be accept, reject or empty"),
        ("mark,ra,dec\nreject,here,2", "ra of source 1 must be an angle"),
        ("mark,ra,dec,freq\nreject,1,2,1420", "name its unit"),
        ("mark,ra,dec\nreject,,2", "mark 1 has no position"),
        ("mark,ra,dec,version\nreject,1,2,3", "newer cubeflow"),
    ],
)
def test_bad_marks_are_refused(tmp_path, text, message):
    (tmp_path / "marks.csv").write_text(text)
    with pytest.raises(CubeflowError, match=f"marks.csv: .*{message}"):
        cubeflow.open_run(STORED / "run-1").marked(tmp_path / "marks.csv")


def test_a_moved_cube_is_not_written_over(saved_run, tmp_path):
    search(shutil.copy(saved_run / "cube.fits", tmp_path), tmp_path / "run")
    (moved := tmp_path / "moved").mkdir()
    run, cube = ((tmp_path / name).rename(moved / name) for name in ("run", "cube.fits"))
    with pytest.raises(CubeflowError, match="own files or inputs"):
        cubeflow.export(run, cube, overwrite=True)
    cube = cube.rename(tmp_path / "renamed.fits")
    for write in (cubeflow.export, cubeflow.write_report):
        for source, options in ((run, {"cube": cube}), (cubeflow.open_run(run, cube), {})):
            with pytest.raises(CubeflowError, match="own files or inputs"):
                write(source, cube, overwrite=True, **options)
    assert cube.read_bytes() == (saved_run / "cube.fits").read_bytes()
    measured = cubeflow.measure(cube, mask=run, progress=False).catalog
    assert list(measured["n_voxels"]) == list(cubeflow.open_run(run).catalog["n_voxels"])


def test_ids_and_names_choose_rows_in_the_catalogues_order(tmp_path):
    catalog = Table({"id": [7, 3, 5, 9], "name": ["a", "b", "5", "b"]})
    path = cubeflow.export(catalog, tmp_path / "some.csv", ids=[" 5", "a", np.int64(7)])
    assert list(Table.read(path)["id"]) == [7, 5]
    with pytest.raises(cubeflow.CubeflowError, match="2 sources have the name 'b'"):
        cubeflow.export(catalog, tmp_path / "other.csv", ids=["b"])


@pytest.mark.parametrize(("name", "format"), [("lines.txt", "sdc2"), ("lines_cat.xml", None)])
def test_a_radio_format_refuses_an_optical_run_and_names_those_that_suit(tmp_path, name, format):
    expected = (
        f"{format or 'sofia'} format is for radio runs.* use one of votable, fits, csv, ds9, mpdaf, marz$"
    )
    with pytest.raises(CubeflowError, match=expected):
        cubeflow.export(STORED / "run-1-optical", tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())

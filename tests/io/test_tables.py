import gzip
import zipfile

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table

import cubeflow
from cubeflow.core.errors import CubeflowError
from cubeflow.io.tables.positions import as_table, locate_sources, rest_wavelength, sky_of
from cubeflow.io.tables.read import read_table

CLEAN = "name,ra,dec,freq\nMüller 1,150.01,-25.5,1100300000\n007,149.99,-24.25,1101200000\n"
FORMS = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace("Müller 1", '"Müller 1"').replace(",", "   "),
    "commented": "# from ra and dec\n# " + CLEAN.replace("Müller 1", '"Müller 1"').replace(",", " "),
    "curly quotes": CLEAN.replace("Müller 1", "“Müller 1”").replace(",", " ").replace("-24.25", "-24°15’0”"),
    "long note": CLEAN.replace("freq", "freq,note").replace("300000\n", '300000,"see\nLee, 2020"\n'),
    "title": "sep=,\nOur targets, by RA,,\n,,,\n" + CLEAN + ",,,\n\nTotal,300,-49.75,\n",
    "windows": CLEAN.replace("\n", ",\r\n").encode("cp1252"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "units": "Name,RA (deg),Dec [deg],freq_MHz\nMüller 1,150.01,−25.5,1100.3\n007,149.99,−24.25,1101.2",
    "thousands": CLEAN.replace("1100300000", '"1,100,300,000"').replace("1101200000", "1 101 200 000"),
    "vizier": "#RESOURCE=x\nName|_RAJ2000|_DEJ2000|Freq\n|deg|deg|GHz\n--|--|--|--\n"
    "Müller 1|150.01|-25.5|1.1003\n007|149.99|-24.25|1.1012\n",
    "sexagesimal": "name;ra;dec;freq\nMüller 1;10 00 02,4;-25:30:00;1100,3\n007;9h59m57.6s;-24°15′;1101,2\n",
    "sofia": "# SoFiA 2.5\n#\n#  1 2 3 4\n#  name ra dec freq\n#  - deg deg Hz\n\n"
    ' "Müller 1" 150.01 -25.5 1.1003e+09\n "007" 149.99 -24.25 1.1012e+09\n',
}


@pytest.fixture(scope="module")
def geometry():
    return cubeflow.Geometry.of(cubeflow.simulate_cube((100, 40, 40), 0)[0])


def assert_clean(table, geometry):
    places = locate_sources(table, geometry)
    x, y = geometry.wcs.celestial.wcs_world2pix([150.01, 149.99], [-25.5, -24.25], 0)
    np.testing.assert_allclose([places[axis] for axis in "xyz"], [x, y, [10, 40]], atol=1e-5)
    assert table.columns[0].tolist() == ["Müller 1", "007"]


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_a_list_gives_the_same_places(tmp_path, geometry, form):
    text = FORMS[form]
    (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert_clean(as_table(tmp_path / "list.csv"), geometry)


@pytest.mark.parametrize("name", ["list.ods", "renamed.csv"])
def test_a_workbook_is_read_from_the_sheet_that_holds_the_list(tmp_path, geometry, name):
    def sheet(name, rows):
        def cell(value):
            kind, key = ("string", "string-value") if isinstance(value, str) else ("float", "value")
            return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'

        cells = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{cells}</table:table>'

    rows = [["Targets"], ["name", "ra", "dec", "freq"], ["Müller 1", 150.01, -25.5, 1100.3]]
    with zipfile.ZipFile(tmp_path / name, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        sheets = sheet("Notes", [["see next"]]) + sheet("List", [*rows, ["007", 149.99, -24.25, 1101.2]])
        book.writestr("content.xml", f"<office:document-content>{sheets}</office:document-content>")
    assert_clean(as_table(tmp_path / name), geometry)


def test_the_content_and_not_the_name_says_what_a_file_is(tmp_path, geometry):
    (tmp_path / "cube.fits.csv").write_text(CLEAN, encoding="utf-8")
    assert_clean(table := as_table(tmp_path / "cube.fits.csv"), geometry)
    for format in ("fits", "votable", "ascii.ipac"):
        table[1:].write(path := tmp_path / "list.tbl", format=format, overwrite=True)
        (tmp_path / "list.tbl.gz").write_bytes(gzip.compress(path.read_bytes()))
        for name in ("list.tbl", "list.tbl.gz"):
            assert as_table(tmp_path / name)["dec"].tolist() == [-24.25]


def test_a_cube_given_for_a_list_is_refused_unread(tmp_path):
    with (tmp_path / "cube.fits").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(CubeflowError, match=r"cube\.fits: it is larger than"):
        as_table(tmp_path / "cube.fits")


def test_how_a_list_was_placed_is_said_once(geometry, caplog):
    with caplog.at_level("INFO", "cubeflow"):
        locate_sources(locate_sources(Table({"x": [1], "y": [2], "freq": [1100.3]}), geometry), geometry)
    assert caplog.messages == ["placed by x, y, freq"]


def test_names_in_any_script_survive(tmp_path):
    (tmp_path / "list.csv").write_text("name,x\n境辊兜高境,1\nMüller,2\n", encoding="utf-8")
    assert as_table(tmp_path / "list.csv")["name"].tolist() == ["境辊兜高境", "Müller"]


def test_each_spectral_column_and_frame_gives_the_same_voxel(geometry):
    stretch, place = 1420.405751768 / 1100.3, geometry.wcs.celestial.pixel_to_world([7.0], [30.0])
    galactic, old = place.galactic, SkyCoord(place).transform_to("fk4")
    tables = [
        {"ra": place.ra, "dec": place.dec, "z": [stretch - 1]},
        {"l": galactic.l.deg, "b": galactic.b.deg, "cz": [299792.458 * (stretch - 1)]},
        {"x": [7], "y": [30], "v_rad": [299792458 * (1 - 1 / stretch)] * u.m / u.s},
        {"x": [7], "y": [30], "freq": [np.nan], "z": [10]},
        Table({"ra": old.ra, "dec": old.dec, "freq": [1.1003]}, meta={"sky_frame": "FK4 1950"}),
    ]
    for table in tables:
        assert list(locate_sources(as_table(table), geometry)[0]) == pytest.approx([7, 30, 10], abs=1e-3)


@pytest.mark.parametrize("vacuum", [False, True])
def test_a_redshift_places_a_line_in_air_or_vacuum(vacuum):
    cube, _ = cubeflow.simulate_field((50, 20, 20), 0, start=6550, step=1, vacuum=vacuum)
    table = Table({"x": [1], "y": [1], "redshift": [0.0], "line": ["Hα"]})
    z = locate_sources(table, cubeflow.Geometry.of(cube))["z"][0]
    assert z == pytest.approx(14.6 if vacuum else 12.8, abs=0.03)
    assert [rest_wavelength(name) for name in ("[O II]", "lya")] == pytest.approx([3728.6, 1215.7], abs=0.15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y;z\n1,234;2;3\n", "may mean 1.234 or 1234"),
        ("x;y;z\n1.234;2,5;3\n", "use one"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values"),
        ("name x y z\nNGC 1 1 2 3\n", "quote a value"),
        ('x,y,z,note\n1,2,3,"bright\n4,5,6,faint\n', "line 2 opens a quote"),
        ("x,y,x,z\n1,2,3,4\n", "two columns are named x"),
        ("ra,dec,x,y,z\n1,2,3,4,5\n", "a channel or a redshift"),
        ("ra,dec,z\n-25,150,0.1\n", "not on the sky"),
        ("ra,dec,z\n150,south,0.1\n", "dec of source 1 must be an angle"),
        ("x,y,freq (m/s)\n1,2,3\n", "does not convert"),
        ("x,y,wavelength\n1,2,3\n", "not optical"),
        ("1 2 3\n4 5 6\n", "needs ra and dec"),
        ("x y\n1 2\n", "needs one of"),
        ("", "empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, geometry, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(CubeflowError, match=message):
        locate_sources(as_table(tmp_path / "list.txt"), geometry)


def test_a_heading_may_state_the_equinox_and_the_convention(tmp_path, caplog):
    (path := tmp_path / "list.csv").write_text(
        "name,RA (B1950),Dec (B1950),Velocity (radio)\n#1,1,2,3\nb,0,0,9\n"
    )
    table = read_table(path)
    assert table["v_rad"].tolist() == [9]
    assert sky_of(table, ("ra", "dec")).icrs.ra.deg[0] == pytest.approx(0.6407, abs=1e-3)
    assert "1 rows begin with #" in caplog.text

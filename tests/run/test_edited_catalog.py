"""A run's catalogue, and a truth, after people have edited them."""

import csv
import shutil
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table

import cubeflow
from cubeflow.analysis.scoring.truth import read_truth
from cubeflow.core.errors import CubeflowError
from cubeflow.io.tables import ecsv

STORED = Path(__file__).parents[1] / "formats"


def through_a_spreadsheet(text, delimiter):
    """Opened as CSV and saved again: every row as wide as the widest, and quoted where it holds quotes."""
    rows = [line.split(delimiter) for line in text.splitlines()]
    width = max(map(len, rows))
    csv.writer(saved := StringIO(), delimiter=delimiter).writerows(r + [""] * (width - len(r)) for r in rows)
    return saved.getvalue()


@pytest.fixture
def edit(tmp_path):
    """Copy a stored run, pass its catalogue's text through a function, and open it."""

    def edit(change, name="run-1-masks"):
        path = shutil.copytree(STORED / name, tmp_path / name, dirs_exist_ok=True) / "catalog.ecsv"
        content = change(path.read_text(encoding="utf-8"))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cubeflow.open_run(path.parent)

    return edit


def as_table(change):
    def edited(text):
        change(Table.read(text, format="ascii.ecsv")).write(saved := StringIO(), format="ascii.ecsv")
        return saved.getvalue()

    return edited


SAVED = {
    "notepad": lambda text: f"\n{text}\n \n".replace("\n", " \r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "ansi": lambda text: text.encode("cp1252"),
    "title": lambda text: f"My sources\n\n{text}",
    "commas": lambda text: through_a_spreadsheet(text, ","),
    "semicolons": lambda text: through_a_spreadsheet(text, ";"),
    "tabs": lambda text: through_a_spreadsheet(text, "\t"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_catalogue_reads_the_same_however_it_was_saved(edit, form):
    clean = Table.read(STORED / "run-1-masks/catalog.ecsv")
    clean["name"] = ["Müller – 1, east"]
    result = edit(lambda text: SAVED[form](text.replace("CF 095959.92-250004.0", clean["name"][0])))
    assert (result.catalog.meta, result.masks is None) == (clean.meta, False)
    for ours, theirs in zip(result.catalog.itercols(), clean.itercols(), strict=True):
        assert (ours.tolist(), ours.unit) == (theirs.tolist(), theirs.unit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[text.index("\nid ") :], "no ECSV header"),
        (lambda text: text.replace(" ", ","), "split its ECSV header"),
        (lambda text: text.replace(" 30.3", " 30,3"), "'x' failed to convert.*decimal point"),
        (lambda text: text.replace('"CF 095959.92-250004.0"', "NGC 1"), r"row 1 has \d+ values"),
        (lambda text: text.replace('"CF 095959.92-250004.0"', "“NGC 1”"), r"row 1 has \d+ values"),
        (lambda text: text.replace("\nid name", "\nid"), "does not list the columns"),
        (lambda text: b"PK\x03\x04" + text.encode(), "a spreadsheet"),
        (as_table(lambda table: table[[0, 0]]), "2 rows have the id 1"),
        (as_table(lambda table: Table.from_pandas(table.to_pandas())), "lost its `meta`"),
    ],
)
def test_an_edit_that_breaks_a_catalogue_is_named(edit, change, message):
    with pytest.raises(CubeflowError, match=f"catalog.ecsv: .*{message}"):
        edit(change)


def test_lines_follow_the_rows_of_an_optical_catalogue(edit):
    whole = cubeflow.open_run(STORED / "run-1-optical")
    assert 1 in whole.lines["source"]
    assert 1 not in edit(as_table(lambda table: table[table["id"] != 1]), "run-1-optical").lines["source"]

    def renumber(table):
        table["id"] += 1
        return table

    with pytest.raises(CubeflowError, match="its ids were changed"):
        edit(as_table(renumber), "run-1-optical")


def test_a_truth_may_be_typed_as_a_list_is(tmp_path):
    cube, truth = cubeflow.simulate_cube((100, 40, 40), 3)
    places = SkyCoord(truth["ra"], truth["dec"], unit="deg").to_string("hmsdms", sep=":", precision=5)
    lines = ["Our galaxies", "RAJ2000;DEJ2000;Frequency (MHz);Flux;HI size;PA;Incl;W20"]
    for place, row in zip(places, truth, strict=True):
        numbers = [row["freq"] / 1e6, *row["flux", "hi_size", "pa", "inclination", "w20"]]
        lines.append(";".join([*place.split(), *(f"{each:.6f}" for each in numbers)]).replace(".", ","))
    (path := tmp_path / "truth.xls").write_bytes("\r\n".join(lines).encode("utf-16"))
    assert cubeflow.score(truth, path, beam=7, rest_frequency="HI").value == pytest.approx(3)
    read = read_truth(path, cubeflow.Geometry.of(cube), truth["flux"].unit)
    np.testing.assert_allclose([read[a] for a in "xyz"], [truth[a] for a in "xyz"], atol=1e-3)


def test_a_truth_is_in_the_frame_it_states_or_else_in_the_cubes():
    cube, truth = cubeflow.simulate_cube((100, 40, 40), 3)
    old = cubeflow.Geometry.of(cubeflow.open_cube(cube, cards={"RADESYS": "FK4", "EQUINOX": 1950}))
    bare = Table(truth["ra", "dec", "freq", "flux"].columns)
    stated, place = bare.copy(), SkyCoord(truth["ra"], truth["dec"], unit="deg", frame="fk4").icrs
    stated["ra"], stated["dec"], stated.meta["sky_frame"] = place.ra, place.dec, "ICRS"
    for table in (bare, stated):
        np.testing.assert_allclose(read_truth(table, old, truth["flux"].unit)["x"], truth["x"], atol=0.01)
    bare["freq"][1] = np.nan
    with pytest.raises(CubeflowError, match="source 2 has a gap"):
        read_truth(bare, old, truth["flux"].unit)


@pytest.mark.parametrize("extra", [np.float32([0.1, np.nan, 1e20]), np.eye(3), np.array([b"a", b"", b"c"])])
def test_a_table_is_written_as_astropy_writes_it(extra):
    table = Table(Table.read(STORED / "run-1-masks/catalog.ecsv")[[0, 0, 0]], masked=True)
    table["name"], table["extra"], table["seen"] = ['é "1", 2', "", "#3"], extra, [True, False, True]
    table["flux"].mask[1] = table["flag"].mask[2] = table["seen"].mask[0] = True
    table["x"].format = ".1f"
    table.write(text := StringIO(), format="ascii.ecsv")
    assert ecsv.ecsv_bytes(table).decode() == text.getvalue()

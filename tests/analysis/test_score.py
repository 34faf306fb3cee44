"""The challenge's matching and score, against SKAO's own scorer."""

import importlib.util
import sys
import types
import warnings
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import FK4, SkyCoord
from astropy.table import MaskedColumn, Table, vstack

import cubeflow
from cubeflow.analysis.scoring import matching
from cubeflow.analysis.scoring.score_setup import Comparison

NAMES = ["id", "ra", "dec", "hi_size", "line_flux_integral", "central_freq", "pa", "i", "w20"]
CREDITS = {"freq": "central_freq", "inclination": "i"} | {
    name: name for name in ("position", "flux", "hi_size", "pa", "w20")
}


@pytest.fixture
def official(monkeypatch):
    """Run ska-sdc on two tables, with any of its cube's settings replaced."""
    # Its resources module needs pkg_resources and pandas 2, for a table that only the first challenge uses.
    resources = types.ModuleType("ska_sdc.data.data_resources")
    package = Path(importlib.util.find_spec("ska_sdc").origin).parent
    resources.SDC2_CONFIG_PATH, resources.pb_info_df = next(package.glob("data/conf/sdc2/*.ini")), None
    monkeypatch.setitem(sys.modules, resources.__name__, resources)
    from ska_sdc.sdc2 import sdc2_scorer

    radii = sdc2_scorer.Sdc2XMatch.get_radius_arr  # read-only under pandas 3, which scikit-learn refuses
    monkeypatch.setattr(sdc2_scorer.Sdc2XMatch, "get_radius_arr", lambda self: radii(self).copy())
    monkeypatch.setattr(sdc2_scorer, "setup_logging", lambda: None)

    def run(found, truth, **cube):
        scorer = sdc2_scorer.Sdc2Scorer(found.to_pandas(), truth.to_pandas())
        scorer.config.read_dict({"cube": cube})
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its use of pandas
            return scorer.run(detail=True)

    return run


def draw(seed, count=300, field=0.3, band=(960e6, 1140e6), centre=(180, -30)):
    """A submission and its truth. Rows are drawn with replacement, some near their source and some far."""
    rng = np.random.default_rng(seed)
    ra, dec = rng.uniform(-field, field, (2, count)) + np.c_[list(centre)]
    size, flux, w20 = rng.lognormal(np.log([[8], [20], [200]]), [[0.7], [1], [0.5]], (3, count))
    freq, pa, tilt = rng.uniform([[band[0]], [0], [0]], [[band[1]], [360], [90]], (3, count))
    truth = Table([np.arange(count), ra % 360, dec, size, flux, freq, pa, tilt, w20], names=NAMES)
    found = truth[rng.integers(count, size=count)]
    found["id"] = np.arange(count)
    spread = rng.choice([0.1, 0.5, 1.5], count)
    for name, sigma in {"ra": 1.5e-3, "dec": 1.5e-3, "central_freq": 3e5, "pa": 60, "i": 20}.items():
        found[name] += sigma * spread * rng.normal(size=count)
    for name in ("hi_size", "line_flux_integral", "w20"):
        found[name] *= rng.lognormal(0, spread)
    found["ra"] %= 360
    for name in ("hi_size", "w20", "line_flux_integral"):
        found[name][rng.integers(count, size=8)] *= np.repeat([0, -0.5], 4)
    return found, truth


def as_run(table, **meta):
    """The same sources as `find` would name them."""
    units = [None, "deg", "deg", "arcsec", "Jy Hz", "Hz", "deg", "deg", "km/s"]
    names = ["id", "ra", "dec", "hi_size", "flux", "freq", "pa", "inclination", "w20"]
    columns = [MaskedColumn(table[name], unit=unit) for name, unit in zip(NAMES, units, strict=True)]
    return Table(columns, names=names, meta={"beam_arcsec": 7.0, "rest_hz": 1.420405752e9} | meta)


def assert_agrees(ours, theirs):
    assert ours.value == pytest.approx(theirs.value, abs=1e-6)
    assert (ours.summary["matched"], ours.summary["false"]) == (theirs.n_match, theirs.n_false)
    assert 100 * ours.summary["accuracy"] == pytest.approx(theirs.acc_pc)
    rows = ours.matches[theirs.match_df["id"].to_numpy()]
    assert rows["truth_row"].tolist() == theirs.match_df["id_t"].tolist()
    assert rows["claims"].tolist() == theirs.match_df["n_dup"].tolist()
    assert rows["distance"].tolist() == pytest.approx(theirs.match_df["multi_d_err"].tolist())
    for name, their_name in CREDITS.items():
        assert rows[f"credit_{name}"].tolist() == pytest.approx(theirs.scores_df[their_name].tolist())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "sky",
    [
        pytest.param({}, id="sparse"),
        pytest.param({"field": 0.006, "band": (1050e6, 1053e6)}, id="crowded"),
        pytest.param({"field": 2.3, "count": 5000}, id="whole field"),
        pytest.param({"field": 0.02, "band": (949e6, 952e6)}, id="band edge"),
    ],
)
def test_every_row_agrees_with_the_official_scorer(official, sky, seed):
    found, truth = draw(seed, **sky)
    found = vstack([found, found[:20]])
    found["id"] = np.arange(len(found))
    theirs = official(found, truth)
    assert min(theirs.n_match, theirs.n_false, theirs.n_bad, (theirs.match_df["n_dup"] > 1).sum()) > 0
    assert_agrees(cubeflow.score(found, truth), theirs)


@pytest.mark.parametrize("centre", [(0, -30), (0, 75), (90, 0)])
def test_another_telescope_and_field(official, centre):
    found, truth = draw(3, field=0.01, centre=centre)
    theirs = official(
        found, truth, beam_size=15, rest_freq=1.667e9, field_centre_ra=centre[0], field_centre_dec=centre[1]
    )
    assert_agrees(cubeflow.score(as_run(found, beam_arcsec=15, rest_hz=1.667e9), as_run(truth)), theirs)
    assert_agrees(cubeflow.score(as_run(found), truth, beam="0.25 arcmin", rest_frequency="1667MHz"), theirs)


@pytest.mark.parametrize("band", [(1418e6, 1423e6), (300e6, 400e6)], ids=["blueshifted", "beyond turnover"])
def test_a_near_copy_matches_at_any_redshift(band):
    truth = as_run(draw(0, band=band)[1])
    found = truth[::-1].copy()
    found["freq"] += 2e3
    assert cubeflow.match_sources(found, truth)["truth_row"].tolist() == list(range(len(truth)))[::-1]


def test_one_giant_source_does_not_widen_the_search_for_the_rest():
    found, truth = draw(0, 20_000, field=0.5)
    truth["hi_size"][0], truth["w20"][0] = 3000, 5000
    rows, _ = matching._neighbours(Comparison.of(found, truth, None, None, None))
    assert len(found) / 2 < len(rows) < 2 * len(found)


def test_tables_by_flux():
    truth = as_run(draw(1, 6)[1])
    truth["flux"][:] = [5, 8, 20, 30, 40, 200]
    found = truth[[0, 2, 3, 3, 4]]
    found["flux"][:] = [11, 22, 39, 60, 40]
    found["dec"][4] += 1
    found["pa"] = (found["pa"] - 179) % 360
    found["hi_size"].mask[:2] = True
    found["freq"] *= 1 - 3 / 299_792.458
    result = cubeflow.score(found, truth, flux_edges=[10_000, 100_000] * u.mJy * u.Hz)
    assert list(result.completeness.iterrows()) == [
        (0, 10, 2, 1, 0.5),
        (10, 100, 3, 2, 2 / 3),
        (100, np.inf, 1, 0, 0),
    ]
    assert list(result.purity.iterrows()) == [(10, 100, 5, 1, 1, 0.6)]
    assert result.matches["best"].tolist() == [True, True, True, False, False]
    assert result.matches["points"].sum() == pytest.approx(result.value)
    for name, medians in {
        "flux": [120, 20],
        "pa": [-179, -179],
        "velocity": [3, 3],
        "hi_size": [None, 0],
    }.items():
        assert result.errors[f"{name}_median"].tolist() == pytest.approx(medians)
    assert result.errors["flux_scatter"].tolist() == pytest.approx([None, 0.68 * 20 / 2])


@pytest.mark.parametrize(("rows", "sources"), [(0, 9), (9, 0), (0, 0)])
def test_empty_catalogues(cli, rows, sources):
    found, truth = draw(0)
    as_run(found[:rows]).write("catalog.ecsv")
    truth[:sources].write("truth.txt", format="ascii.basic")
    assert cli("export . --format sdc2 -o sub.txt")[0] == 0
    for name in (".", "sub.txt"):
        code, output, _ = cli(f"score {name} truth.txt -o out --overwrite")
        assert (code, output.splitlines()[0]) == (0, f"score {-rows:.2f}")


def test_a_run_with_gaps_and_other_units_scores_as_its_export_does(cli, official):
    found, truth = draw(4)
    run = as_run(found)
    for at, name in enumerate(run.colnames[1:]):
        run[name].mask[at::20] = True
    run["pa"][9] = np.nan
    for name, unit in {"freq": "MHz", "flux": "mJy kHz", "w20": "m/s", "hi_size": "deg"}.items():
        run[name].convert_unit_to(unit)
    run.write("catalog.ecsv")
    as_run(truth).write("truth.ecsv")
    code, _, errors = cli("export . --format sdc2 -o sub.txt")
    assert (code, "pa (16)" in errors) == (0, True)
    written = Table.read("sub.txt", format="ascii.basic")
    for name in NAMES:
        assert list(written[10::20][name]) == pytest.approx(list(found[10::20][name]), rel=1e-12)
    theirs = official(written, truth)
    for name in (".", "catalog.ecsv", "sub.txt"):
        assert_agrees(cubeflow.score(name, "truth.ecsv"), theirs)
    code, output, _ = cli("score . truth.ecsv -o out --flux-edges 10,50")
    assert (code, output.splitlines()[0]) == (0, f"score {theirs.value:.2f}")
    saved = Table.read("out/score_completeness.ecsv")
    assert (saved["found"].sum(), list(saved["flux_min"])) == (theirs.match_df["id_t"].nunique(), [0, 10, 50])
    assert saved.meta["score"] == pytest.approx(theirs.value)


@pytest.mark.parametrize(("name", "frame"), [("GLON", "galactic"), ("FK4 1950", FK4())])
def test_export_turns_positions_and_angles_to_j2000(tmp_path, name, frame):
    truth = draw(0, 5, centre=(40, 60))[1]
    place = SkyCoord(truth["ra"], truth["dec"], unit="deg", frame="fk5")
    tip = place.directional_offset_by(truth["pa"] * u.deg, 5 * u.arcsec).transform_to(frame)
    place, run = place.transform_to(frame), as_run(truth, sky_frame=name)
    run["ra"], run["dec"], run["pa"] = place.data.lon.deg, place.data.lat.deg, place.position_angle(tip).deg
    if name == "GLON":
        run.rename_columns(["ra", "dec"], ["l", "b"])
    written = Table.read(cubeflow.export(run, tmp_path / "sub.txt", format="sdc2"), format="ascii.basic")
    for column, tolerance in {"ra": 1e-6, "dec": 1e-6, "pa": 1e-3}.items():
        assert list(written[column]) == pytest.approx(list(truth[column]), abs=tolerance)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export . --format sdc2 -o truth.txt", "truth.txt already exists: give --overwrite"),
        ("export . --format sdc2 -o catalog.ecsv --overwrite", "the catalogue itself"),
        ("export . --format sdc2 -o .", "it is a folder"),
        ("export . --format sdc3 -o new", "format must be one of sdc2"),
        ("export kelvin.ecsv --format sdc2 -o new", "kelvin.ecsv: flux is in"),
        ("export fluxless.ecsv --format sdc2 -o new", "no source has a flux"),
        ("export apparent.ecsv --format sdc2 -o new", "sky_frame 'GAPPT'"),
        ("score . truth.txt -o .", "score_purity.ecsv already exists"),
        ("score nowhere truth.txt", "nowhere: No such file"),
        ("score beamless.ecsv truth.txt", "give --beam"),
        ("score . truth.txt --rest-frequency 1.42", "give its unit"),
        ("score . truth.txt --band 1GHz", "band must be two"),
        ("score . truth.txt --band 2GHz,3GHz", "9 of 9 true sources lie outside"),
        ("score . truth.txt --flux-edges 5,x", "flux_edges must be"),
        ("score . mhz.txt", "mhz.txt: the central_freq of source 1 must be at least"),
        ("score . placeholder.txt", "the w20 of source 1 must be from 0"),
        ("score . gap.txt", "the pa of source 1 must be a finite number"),
        ("score . twice.txt", "both give flux"),
        ("score . edited.ecsv", "edited.ecsv: its ECSV header is damaged"),
        ("score . headless.txt", "no column ra"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cli, tmp_path, command, message):
    truth = draw(0, 9)[1]
    runs = {name: as_run(truth) for name in ("catalog", "kelvin", "fluxless", "score_purity")}
    runs |= {"beamless": as_run(truth, beam_arcsec=None), "apparent": as_run(truth, sky_frame="GAPPT")}
    runs["kelvin"]["flux"].unit, runs["fluxless"]["flux"].mask = "K km/s", True
    for name, run in runs.items():
        run.write(f"{name}.ecsv")
    edits = {"mhz": ("central_freq", 1050), "placeholder": ("w20", -999), "gap": ("pa", np.nan)}
    for name, (column, value) in (edits | {"twice": ("FLUX", 1), "truth": ("note", "x")}).items():
        edited = truth.copy()
        edited[column] = value
        edited.write(f"{name}.txt", format="ascii.basic")
    truth.write("headless.txt", format="ascii.no_header")
    Path("edited.ecsv").write_text(Path("catalog.ecsv").read_text().replace("\nid ra", "\nnumber ra"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, output, errors = cli(command)
    assert (code, output, errors.count("\n")) == (1, "", 1)
    assert message in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

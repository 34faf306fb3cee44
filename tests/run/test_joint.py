"""One catalogue from several cubes."""

import shutil

import numpy as np
import pytest
from astropy.table import Table

import cubeflow
from cubeflow.run.joint import several
from tests.runs import GALAXIES, saved_run, search  # noqa: F401


def observed(seed, noise=1, shape=(160, 64, 88), galaxies=GALAXIES):
    """The same sky with noise of its own."""
    cube, empty = (cubeflow.simulate_cube(shape, each, seed=seed)[0].compute() for each in (galaxies, 0))
    return cube + (noise - 1) * empty


def test_files_cut_from_one_cube_give_its_catalogue(saved_run, cli):  # noqa: F811
    whole = cubeflow.open_run(saved_run / "run")
    pieces = {"east": np.s_[:, :, 20:], "blue": np.s_[47:, :, :26], "red": np.s_[:47, :, :26]}
    for name, part in pieces.items():
        cubeflow.write_fits(whole.cube[part], f"{name}.fits")
    command = "find east.fits blue.fits red.fits -o all --no-networks --no-continuum --min-reliability 0.95"
    assert cli(command)[0] == 0
    joint = cubeflow.open_run("all")
    for name in ("x", "y", "z", "ra", "freq", "flux", "w20"):
        assert joint.catalog[name].tolist() == pytest.approx(whole.catalog[name].tolist(), rel=1e-5)
    assert joint.catalog["seen_in"].tolist() == ["blue east red", "east", "blue east"]
    assert np.array_equal(joint.by_cube[0].cube, whole.cube)


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    """A shallow field that holds galaxies 1 and 3 whole, and a deep one that cuts them and holds galaxy 2."""
    folder = tmp_path_factory.mktemp("fields")
    cubeflow.write_fits(observed(5, 1.5)[..., :80], folder / "shallow.fits")
    cubeflow.write_fits(observed(6)[..., 22:], folder / "deep.fits")
    search([folder / "shallow.fits", folder / "deep.fits"], folder / "joint", continuum=False)
    return folder


@pytest.fixture
def joint(fields, tmp_path):
    return shutil.copytree(fields / "joint", tmp_path / "joint")


def test_a_galaxy_is_measured_where_it_is_whole_and_deepest(fields):
    catalog = cubeflow.open_run(fields / "joint").catalog
    catalog.sort("flux", reverse=True)
    assert catalog["cube"].tolist() == ["shallow", "deep", "shallow"]
    assert catalog["seen_in"].tolist() == ["deep shallow"] * 3
    assert (abs(catalog["flux"] - [1500, 500, 200]) < 3 * catalog["flux_err"].value).all()


def test_products_reports_and_exports_follow_the_joint_ids(joint, cli):
    result = cubeflow.open_run(joint)
    for row in result.catalog:
        (part,) = result.select(row["id"] - 1).by_cube
        assert float(part.cube.where(part.mask == row["id"]).sum()) == pytest.approx(
            row["voxel_sum"], rel=1e-3
        )
    for command in (
        "products joint --report",
        "export joint -o all.vot",
        "export joint --format sofia -o sofia",
    ):
        code, _, errors = cli(command)
        assert code == 0 and "no pictures" not in errors, errors
    written = {path.relative_to(joint / "products").as_posix() for path in joint.glob("products/*/sources/*")}
    assert {name.partition("/")[0] + str(int(name[-9:-5].strip("e-"))) for name in written} == {
        f"{row['cube']}{row['id']}" for row in result.catalog
    }
    assert len(list((joint.parent / "sofia").rglob("*_cube.fits"))) == 3


def test_a_repair_reaches_the_joint_run_by_merging_again(joint, cli):
    assert cli("products joint")[0] == 0
    assert "repair the run that the column `cube` names" in cli("join joint 1 2")[2]
    ids = cubeflow.open_run(joint).catalog
    first, second = ids["cube_id"][ids["cube"] == "shallow"]
    assert cli(f"join joint/cubes/shallow {first} {second}")[0] == 0
    assert "cubeflow merge joint -o joint --overwrite" in cli("products joint --overwrite")[2]
    assert cli("merge joint -o joint --overwrite")[0] == 0
    assert len(cubeflow.open_run(joint).catalog) == 2
    assert not (joint / "products").exists() and (joint / "earlier-1/products/deep/mask.fits").exists()


def test_an_interrupted_search_keeps_its_finished_cubes(fields, joint, monkeypatch):
    for name in ("catalog.ecsv", "run.json", "absorption.ecsv"):
        (joint / name).unlink()
    shutil.rmtree(joint / "cubes/deep")
    searched, plain = [], several.search
    monkeypatch.setattr(
        several, "search", lambda job, *a, **k: searched.append(job.source) or plain(job, *a, **k)
    )
    result = search([fields / "shallow.fits", fields / "deep.fits"], joint, continuum=False)
    assert searched == [str(fields / "deep.fits")] and len(result.catalog) == 3


def test_a_line_across_two_windows_is_one_row(tmp_path):
    """Their channels are out of step, and their beams and units differ."""
    galaxy = [GALAXIES[0] | {"x": 24, "y": 24, "z": 64, "flux": 3000}]
    low, high = (observed(seed, 1, (128, 48, 48), galaxy) for seed in (1, 2))
    header = high.cubeflow.header
    cards = {"CRVAL3": header["CRVAL3"] + 0.3 * header["CDELT3"]}
    beam = 3600 * header["BMAJ"]
    high = cubeflow.open_cube(1210 * high, unit="mJy/beam", beam=1.1 * beam, cards=cards)
    (row,) = search([low[:66], high[63:]], tmp_path, continuum=False).catalog
    (whole,) = search(low, None, continuum=False).catalog
    assert row["cube"].startswith("seam-") and row["seen_in"] == "cube-1 cube-2"
    assert not row["flag"] & cubeflow.Flag.BAND_EDGE
    assert (row["flux"], row["w20"]) == pytest.approx((whole["flux"], whole["w20"]), rel=0.05)
    assert cubeflow.open_run(tmp_path).source(1).row["flux"] == row["flux"]


def test_a_galaxy_across_two_fields_is_one_row():
    """Their pixels are turned by a right angle, and neither holds it whole."""
    galaxy = [GALAXIES[0] | {"x": 32, "y": 32, "flux": 3000}]
    one, other = (observed(seed, 1, (96, 64, 64), galaxy) for seed in (1, 2))
    other = other[:, ::-1, 31:]
    (row,) = cubeflow.merge([search(each, None, continuum=False) for each in (one[..., :35], other)]).catalog
    assert row["cube"].startswith("seam-") and row["flux"] == pytest.approx(3000, abs=3 * row["flux_err"])


def test_many_runs_of_one_sky_give_each_source_once(saved_run):  # noqa: F811
    """Each run sees a random half of the sources, scattered by their errors."""
    rng, template = np.random.default_rng(0), cubeflow.open_run(saved_run / "run").catalog
    sky = template[np.full(300, 2)]
    sky["ra"] += np.arange(300) // 3 * 0.02
    sky["freq"] += np.arange(300) % 3 * 2e6  # three on each line of sight
    sky["true"], sky["id"] = np.arange(300), np.arange(1, 301)
    runs = []
    for depth in (3, 1, 2, 4):
        rows = sky[rng.random(300) < 0.5]
        for name in ("dec", "freq"):
            rows[name] += rng.normal(size=len(rows)) * rows[f"{name}_err"].value
        rows["flux_mask_err"] *= depth
        runs.append(cubeflow.RadioResult(rows))
    catalog = cubeflow.merge(runs).catalog
    assert sorted(catalog["true"]) == sorted({n for run in runs for n in run.catalog["true"]})
    for row in catalog:
        holders = [f"cube-{at + 1}" for at in (1, 2, 0, 3) if row["true"] in runs[at].catalog["true"]]
        assert (row["cube"], row["seen_in"]) == (holders[0], " ".join(sorted(holders)))


def test_optical_lines_follow_their_sources():
    def run(ra, snr, wavelengths):
        meta = {"sky_frame": "ICRS", "seeing_arcsec": 0.7, "format_version": 1}
        ids, zeros = np.arange(len(ra)) + 1, np.zeros(len(ra))
        catalog = Table(
            {"id": ids, "x": zeros, "ra": ra, "dec": zeros, "snr": snr, "n_lines": ids * 0 + 1}, meta=meta
        )
        return cubeflow.OpticalResult(catalog, lines=Table({"source": ids, "wavelength": wavelengths}))

    result = cubeflow.merge(
        [run([1.0, 2, 3], [9.0, 8, 5], [5e3, 6e3, 7e3]), run([2.0, 3], [20.0, 6], [6001.0, 8e3])]
    )
    assert result.catalog["ra"].tolist() == [2, 1, 3, 3]
    assert result.lines["source", "wavelength"].as_array().tolist() == [
        (1, 6001),
        (2, 5e3),
        (3, 8e3),
        (4, 7e3),
    ]


def test_what_cannot_be_one_catalogue_is_refused_before_any_search(saved_run, tmp_path):  # noqa: F811
    path = saved_run / "cube.fits"
    cube = cubeflow.open_cube(path)
    for cubes, options, message in (
        ([path, path], {}, "given twice"),
        ([cube, cubeflow.open_cube(cube, cards={"SPECSYS": "LSRD"})], {}, "frames of rest differ"),
        ([cube, np.ones((9, 9, 9))], {}, "cube-2 has no sky coordinates"),
        ([path, tmp_path / "absent.fits"], {}, "no such file"),
        ([cube, cube], {"weights": path}, "describes one cube"),
        ([cube, cube], {"region": "z=900.."}, "misses every cube"),
    ):
        with pytest.raises(cubeflow.CubeflowError, match=message):
            cubeflow.find(cubes, tmp_path / "joint", **options)
    assert not (tmp_path / "joint").exists()
    with pytest.raises(cubeflow.CubeflowError, match="is one of the runs"):
        cubeflow.merge([saved_run / "run"], saved_run / "run", overwrite=True)


def test_empty_fields_give_an_empty_catalogue(tmp_path):
    cubes = [observed(seed, 1, (64, 40, 40), 0) for seed in (1, 2)]
    assert len(search(cubes, tmp_path, continuum=False, min_reliability=1).catalog) == 0
    assert cubeflow.open_run(tmp_path).by_cube == []
    assert cubeflow.write_report(tmp_path, progress=False).exists()


def test_a_joint_run_says_when_it_is_out_of_date_and_what_a_merge_drops(joint, cli):
    catalog = Table.read(joint / "catalog.ecsv")
    catalog["note"] = "mine"
    catalog.write(joint / "catalog.ecsv", overwrite=True)
    assert cli("join joint/cubes/shallow 1 2")[0] == 0
    assert "searched again or repaired" in cli("export joint -o all.csv")[2]
    assert "is not carried over" in cli("merge joint -o joint --overwrite")[2]
    assert "note" in Table.read(joint / "earlier-1/catalog.ecsv").colnames

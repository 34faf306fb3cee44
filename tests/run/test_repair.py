"""Runs from a user's mask, and repairs by hand."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import cubeflow
from tests.runs import run, saved_run, search  # noqa: F401

DISC = {"y": 30, "hi_size": 30, "rotation": 100, "inclination": 55}
PAIR = [DISC | {"x": 30, "z": 45, "flux": 3000, "pa": 20}, DISC | {"x": 40, "z": 55, "flux": 1500, "pa": 160}]


@pytest.fixture(scope="module")
def blend():
    """Two discs as one row, in a region that does not begin at the cube's corner."""
    cube, _ = cubeflow.simulate_cube((104, 60, 72), PAIR, seed=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cubeflow.run.region.selection.LEAST_BEAMS", 0)
        result = search(cube.compute(), None, deblend=False, continuum=False, region="x=6..,y=4..,z=2..")
    assert len(result.catalog) == 1
    return result


def test_a_mask_makes_a_full_run_with_its_labels_as_ids(saved_run, cli):  # noqa: F811
    found = cubeflow.open_run(saved_run / "run")
    labels = np.array([0, 27, 4, 9])[found.mask.values]
    cubeflow.write_fits(found.mask.copy(data=labels), "mask.fits")
    assert cli(f"find {saved_run}/cube.fits --mask mask.fits -o own --no-continuum")[0] == 0
    own = cubeflow.open_run("own")
    assert own.catalog["id"].tolist() == [4, 9, 27] and own.catalog["reliability"].mask.all()
    sums = [found.cube.values[labels == n].sum() for n in (4, 9, 27)]
    assert own.catalog["voxel_sum"].tolist() == pytest.approx(sums, rel=1e-4)
    assert (own.mask.values == labels).all()
    for command in ("products own --report", "export own --format sofia -o sofia"):
        assert cli(command)[0] == 0
    assert fits.getdata("sofia/cubeflow_cubelets/cubeflow_27_mask.fits").max() == 27
    assert (
        "does not apply to --method mask"
        in cli(f"find {saved_run}/cube.fits --mask mask.fits -o b --threshold 5")[2]
    )


def test_a_split_recovers_each_galaxy_and_a_join_undoes_it(blend):
    two = cubeflow.split_source(blend, 1, [(30, 30), (40, 30)])
    assert two.catalog["flux"].tolist() == pytest.approx([3000, 1500], rel=0.07)
    assert two.catalog["x"].tolist() == pytest.approx([30, 40], abs=0.5)
    assert two.catalog["group"].tolist() == [1, 1] and (two.catalog["flag"] & cubeflow.Flag.BLENDED).all()
    assert ((two.mask > 0) == (blend.mask > 0)).all()
    (one,), (before,) = cubeflow.join_sources(two, [2, 1]).catalog, blend.catalog
    for name in ("id", "x", "y", "z", "flux", "flux_err", "w20", "n_voxels", "flag", "group", "reliability"):
        assert one[name] == pytest.approx(before[name], rel=1e-5), name


def test_positions_in_any_form_give_one_split(blend, tmp_path):
    sky = blend.geometry.wcs.celestial.pixel_to_world(np.array([30, 40, 60]) - 6, np.array([30, 30, 8]) - 4)
    Table({"RA": sky.ra, "Dec": sky.dec}).write(tmp_path / "known.csv")
    expected = cubeflow.split_source(blend, 1, [(30, 30), (40, 30)]).catalog["n_voxels"].tolist()
    typed = [f"ra={each.ra.to_string('hour', sep=':', precision=5)},dec={each.dec.deg}" for each in sky[:2]]
    for positions in (
        sky[:2],
        tmp_path / "known.csv",
        typed,
        ["30,30", {"x": 40, "y": 30}],
        {"x": [30, 40], "y": [30, 30]},
    ):
        assert cubeflow.split_source(blend, 1, positions).catalog["n_voxels"].tolist() == pytest.approx(
            expected, abs=3
        )


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ([(30, 30)], "two positions or more"),
        ([(30, 30), (65, 8)], "position 2, at x=65.0, y=8.0, is outside"),
        ([(30, 30), (40, 30, 100)], "z=100.0, is outside"),
        ([(30, 30), (30, 30)], "too close"),
        (["12:02:05,62:06:52"], "as in ra="),
        ([30, 30], "a position is X,Y"),
    ],
)
def test_bad_positions_are_refused(blend, positions, message):
    with pytest.raises(cubeflow.CubeflowError, match=message):
        cubeflow.split_source(blend, 1, positions)


def test_repairs_in_a_folder_lose_nothing(run, saved_run, cli):  # noqa: F811
    catalog = Table.read(run / "catalog.ecsv")
    catalog["note"] = ["a", "b", "c"]
    catalog.write(run / "catalog.ecsv", overwrite=True)
    assert cli("join run 1 3")[0] == 0
    joined = cubeflow.open_run(run).catalog
    assert joined["id"].tolist() == [1, 2] and joined["repair"].tolist() == ["joined 1, 3", None]
    assert joined["flux"][0] == pytest.approx(catalog["flux"][[0, 2]].sum(), rel=1e-4)
    assert [joined[1][name] for name in ("note", "flux", "snr")] == [
        catalog[1][name] for name in ("note", "flux", "snr")
    ]
    # The two lie on one line of sight, so only their channels part them.
    assert cli("split run 1 --at 22,25,47 --at 24,27,130")[0] == 0
    again = cubeflow.open_run(run)
    assert again.catalog["id"].tolist() == [1, 2, 4]
    assert again.catalog["n_voxels"].tolist() == catalog["n_voxels"].tolist()
    assert again.record["repairs"] == ["joined 1, 3 as 1", "split 1 into 1, 4"]
    search(saved_run / "cube.fits", run, continuum=False, overwrite=True)
    kept = [cubeflow.open_run(run / f"earlier-{n}").catalog["id"].tolist() for n in (1, 2, 3)]
    assert kept == [[1, 2, 3], [1, 2], [1, 2, 4]]


def test_an_edited_mask_changes_only_its_own_rows(run, cli):  # noqa: F811
    before = cubeflow.open_run(run)
    labels = before.mask.values
    cubeflow.write_fits(before.mask, "same.fits")
    assert "nothing to measure" in cli("remeasure run same.fits")[2]
    labels[labels == 3] = 7
    labels[:47][labels[:47] == 1] = 0
    labels[5:9, 50:55, 70:80] = 7
    cubeflow.write_fits(before.mask.copy(data=labels), "edited.fits")
    assert cli("remeasure run edited.fits -o mended")[0] == 0
    after = cubeflow.open_run("mended")
    assert after.catalog["id"].tolist() == [1, 2, 7] and (after.mask.values == labels).all()
    sums = [before.cube.values[labels == n].sum() for n in (1, 2, 7)]
    assert after.catalog["voxel_sum"].tolist() == pytest.approx(sums, rel=1e-3)
    assert after.catalog["w20"][1] == before.catalog["w20"][1]
    assert len(cubeflow.open_run(run).catalog) == 3
    assert "already holds a result" in cli("remeasure run edited.fits -o mended")[2]


def test_a_mask_of_some_sources_leaves_the_others(saved_run):  # noqa: F811
    result = cubeflow.open_run(saved_run / "run")
    labels = result.select(0).mask.values
    labels[:40] = 0
    catalog = cubeflow.remeasure(result, labels).catalog
    assert catalog["repair"].tolist() == ["edited mask", None, None]
    assert catalog["flux"][1:].tolist() == result.catalog["flux"][1:].tolist()


def test_a_dirty_beam_is_allowed_for_in_each_rows_own_mask(saved_run):  # noqa: F811
    """Labels rise as the sources brighten, which is against the order in which the beam is fitted."""
    found = cubeflow.open_run(saved_run / "run")
    y, x = np.indices((41, 41)) - 20
    sigma = np.sqrt(found.geometry.beam_covariance[0, 0])
    psf = np.exp(-(x**2 + y**2) / (2 * sigma**2))
    labels = np.array([0, 3, 2, 1])[found.mask.values]
    catalog = cubeflow.find(found.cube, mask=labels, psf=psf, continuum=False, progress=False).catalog
    assert catalog["flux"].tolist() == pytest.approx(found.catalog["flux"][::-1].tolist(), rel=0.05)

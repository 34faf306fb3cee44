"""Products against spectral-cube, closed forms and Monte Carlo; and runs that are opened again."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import dask
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from radio_beam import Beam
from scipy import ndimage
from spectral_cube import SpectralCube

import cubeflow
from cubeflow import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.run.folder.files import identify
from cubeflow.run.folder.landmarks import check_landmarks, landmarks
from tests.runs import GALAXIES, run, saved_run, search  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::spectral_cube.utils.SpectralCubeWarning")
STORED = Path(__file__).parents[1] / "formats"


def assert_moments_match(ours, wide, tight):
    """`ours` maps a name to an HDU."""
    with np.errstate(invalid="ignore"):
        expected = wide.moment0(), tight.moment1(), np.sqrt(tight.moment2())
    for name, wanted in zip(("moment0", "moment1", "moment2"), expected, strict=True):
        values = wanted.to_value(ours(name).header["BUNIT"])
        known = np.isfinite(ours(name).data)
        scale = np.nanmedian(abs(values)) if name == "moment0" else np.nanmedian(expected[2].value)
        np.testing.assert_allclose(ours(name).data[known], values[known], rtol=1e-10, atol=1e-4 * scale)
        bright = ours("snr").data > 8
        assert bright.any() and known[bright & np.isfinite(values)].all()
    np.testing.assert_array_equal(np.isnan(ours("moment0").data), np.isnan(expected[0]))


@pytest.mark.parametrize("velocity", [False, True])
def test_moments_match_spectral_cube(run, saved_run, velocity):
    folder, result = cubeflow.write_products(run, velocity=velocity), cubeflow.open_run(run)

    def masked(data, header, *masks):
        cube = SpectralCube.read(fits.PrimaryHDU(data.astype(float), header))
        if velocity:  # spectral-cube gives every channel the width of the reference one
            cube = cube.with_spectral_unit(u.km / u.s, "optical")
            widths = np.gradient(cube.spectral_axis.to_value(u.m / u.s), edge_order=2) / cube.wcs.wcs.cdelt[2]
            cube = cube * widths[:, None, None]
        return [cube.with_mask(mask > 0) for mask in masks]

    tight = np.zeros(result.cube.shape, bool)
    for source in map(result.source, result.catalog["id"]):
        tight[source.products.place.box.slices] |= source.velocity_mask.values
    whole = masked(
        *fits.getdata(saved_run / "cube.fits", header=True), fits.getdata(folder / "mask.fits"), tight
    )
    assert_moments_match(
        lambda name: fits.ImageHDU(*fits.getdata(folder / f"{name}.fits", header=True)), *whole
    )
    with fits.open(folder / "sources/source-00001.fits") as hdus:
        masks = hdus["MASK"].data, hdus["VELOCITY_MASK"].data
        assert_moments_match(hdus.__getitem__, *masked(hdus[0].data, hdus[0].header, *masks))
        peak = np.where(masks[0], hdus[0].data, -np.inf).max(0)
        np.testing.assert_allclose(hdus["PEAK"].data, np.where(masks[0].any(0), peak, np.nan), rtol=1e-6)


def test_files_agree_with_the_catalogue_and_the_cube(run, saved_run):
    result, folder = cubeflow.open_run(run), cubeflow.write_products(run)
    data, header = fits.getdata(saved_run / "cube.fits", header=True)
    labels = fits.getdata(folder / "mask.fits")
    np.testing.assert_array_equal(labels, result.mask.values)
    assert np.bincount(labels.ravel())[1:].tolist() == list(result.catalog["n_voxels"])
    for row in result.catalog:
        with fits.open(folder / f"sources/source-{row['id']:05d}.fits") as hdus:
            corner = WCS(header).wcs_world2pix(WCS(hdus[0].header).wcs_pix2world([[0, 0, 0]], 0), 0)[0]
            np.testing.assert_allclose(corner, corner.round(), atol=1e-6)
            box = tuple(
                slice(a, a + n) for a, n in zip(corner.round().astype(int)[::-1], hdus[0].shape, strict=True)
            )
            np.testing.assert_array_equal(hdus[0].data, data[box])
            np.testing.assert_array_equal(hdus["MASK"].data, labels[box] == row["id"])
            assert WCS(hdus["MOMENT0"].header).wcs.compare(WCS(hdus[0].header).celestial.wcs, 1)
            spectrum = Table.read(hdus["SPECTRUM"])
            assert spectrum["flux_density"].unit == u.Jy
            assert spectrum["flux_density"].sum() * header["CDELT3"] == pytest.approx(
                row["flux_mask"], rel=1e-4
            )
            on_axis = WCS(hdus["PV"].header).wcs_pix2world(0, np.arange(len(spectrum)), 0)[1]
            np.testing.assert_allclose(on_axis, spectrum["spectral"], rtol=1e-12)
    assert (
        result.source(2).write(run / "two.fits").read_bytes()
        == (folder / "sources/source-00002.fits").read_bytes()
    )


@pytest.mark.parametrize("view", [{}, {"z": slice(None, None, -1), "x": slice(None, None, -1)}])
def test_the_slice_runs_toward_the_receding_side(saved_run, view):
    cube = cubeflow.open_cube(saved_run / "cube.fits").isel(z=slice(0, 96), x=slice(0, 50)).isel(view)
    source = search(cube, None, continuum=False).source(1, velocity=True)
    pv, row = source.pv, source.row
    assert pv.pa == pytest.approx(GALAXIES[0]["pa"], abs=8)
    wcs = cube.cubeflow.wcs.celestial
    track = wcs.pixel_to_world(row["x"], row["y"]).directional_offset_by(
        pv.pa * u.deg, pv.offset.values * u.arcsec
    )
    x, y = wcs.world_to_pixel(track)
    z = source.spectrum["z"][:, None]
    expected = ndimage.map_coordinates(cube.values, np.broadcast_arrays(z, y, x), order=1)
    known = np.isfinite(pv.values)
    assert known.mean() > 0.85
    np.testing.assert_allclose(pv.values[known], expected[known], atol=2e-3 * expected.max())
    bright = pv.where(pv > 0.3 * pv.max(), 0)
    means = [bright.spectral.weighted(bright.where(side * pv.offset > 0, 0)).mean() for side in (-1, 1)]
    assert means[1] - means[0] > 80


def test_errors_are_the_scatter_of_pure_noise(run):
    result = cubeflow.open_run(run).select(0)
    pulls = {"flux_density": [], "aperture": [], "moment0": []}
    for seed in range(6):
        empty, _ = cubeflow.simulate_cube(result.cube.shape, [], seed=seed)
        source = replace(result, cube=empty).source(1)
        for name, values in pulls.items():
            table = source.moments if name == "moment0" else source.spectrum
            value, error = np.ravel(table[name]), np.ravel(table[f"{name}_err"])
            values += list(np.asarray(value[error > 0]) / np.asarray(error[error > 0]))
    assert {name: np.std(values) for name, values in pulls.items()} == pytest.approx(
        dict.fromkeys(pulls, 1), abs=0.13
    )


def test_a_source_larger_than_a_task_is_streamed(run):
    result = cubeflow.open_run(run).select(0)
    cubeflow.write_products(result, run / "whole")
    with dask.config.set({"cubeflow.task-memory": "200kB", "scheduler": "sync"}):
        place = result.source(1).products.place
        tracemalloc.start()
        result.product_maker().map("cut", lambda products, slabs: sum(map(len, slabs)), result.catalog)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        cubeflow.write_products(result, run / "slabs")
    assert len(place.slabs) > 20
    assert peak < 4 * place.box.size + 600_000
    for path in (run / "whole").rglob("*.fits"):
        difference = fits.FITSDiff(
            path, run / "slabs" / path.relative_to(run / "whole"), rtol=1e-4, atol=1e-12
        )
        assert difference.identical, difference.report()


def test_a_reopened_run_gives_what_the_search_gave(saved_run, tmp_path):
    response = np.linspace(0.5, 1, 88) * np.ones((64, 1))
    fits.writeto(tmp_path / "beam.fits", response)
    options = {"primary_beam": tmp_path / "beam.fits", "beam": Beam(8 * u.arcsec, 7 * u.arcsec, -20 * u.deg)}
    first = search(saved_run / "cube.fits", tmp_path / "run", **options)
    again = cubeflow.open_run(tmp_path / "run")
    assert first.moments().identical(again.moments())
    np.testing.assert_allclose(
        again.source(2).spectrum["aperture_err"], first.source(2).spectrum["aperture_err"]
    )
    total = again.source(2, subtract=True).spectrum["flux_density"].sum() * 30e3
    assert total == pytest.approx(first.catalog["flux_mask"][1], rel=1e-4)
    (tmp_path / "beam.fits").rename(tmp_path / "aside.fits")
    assert "its primary_beam must be put in the run's folder" in cubeflow.open_run(tmp_path / "run").absent
    (tmp_path / "aside.fits").rename(tmp_path / "run/beam.fits")
    assert first.moments().identical(cubeflow.open_run(tmp_path / "run").moments())


def test_products_show_the_cube_as_it_is_unless_asked_to_subtract(saved_run):
    cube = cubeflow.open_cube(saved_run / "cube.fits").compute()
    cube = cube + 2e-4 * np.exp(-((cube.x - 66) ** 2 + (cube.y - 40) ** 2) / 4)
    result = search(cube, None)
    row, mask = result.catalog[1], result.mask == 2
    assert row["flag"] & cubeflow.Flag.CONTINUUM
    sums = [float(result.source(2, subtract=each).moments["moment0"].sum()) / 30e3 for each in (False, True)]
    assert sums == pytest.approx([float(cube.where(mask).sum()), row["voxel_sum"]], rel=1e-4)
    assert sums[0] > 1.2 * sums[1]


def test_a_run_finds_its_cube_or_says_what_it_needs(saved_run, tmp_path):
    path = shutil.copy(saved_run / "cube.fits", (tmp_path / "a").mkdir() or tmp_path / "a")
    opened = cubeflow.open_cube(path, beam=9, unit="mJy/beam")
    search(opened, tmp_path / "a/run")
    search(opened[:96], tmp_path / "part")
    (tmp_path / "a").rename(tmp_path / "b")
    moved = cubeflow.open_run(tmp_path / "b/run").cube.cubeflow
    assert (moved.unit, moved.beam.major.to_value(u.arcsec)) == (u.mJy / u.beam, pytest.approx(9))
    with pytest.raises(CubeflowError, match=r"was not a file.* give --cube"):
        cubeflow.open_run(tmp_path / "part").source(1)
    cube = cubeflow.open_cube(tmp_path / "b/cube.fits")
    assert cubeflow.open_run(tmp_path / "part", cube[:96]).source(1).cubelet.size
    for wrong, message in ((cube, "shape"), (cube[1:97], "coordinates are not those")):
        with pytest.raises(CubeflowError, match=message):
            cubeflow.open_run(tmp_path / "part", wrong)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_cube_of_another_place_or_band_is_refused(run, saved_run, is_older):
    path, catalog = saved_run / "cube.fits", Table.read(run / "catalog.ecsv")
    header, record = fits.getheader(path), json.loads((run / "run.json").read_text())
    if is_older:
        del record["landmarks"]
        (run / "run.json").write_text(json.dumps(record))
    else:  # its own cube serves whatever has become of the sources
        catalog["dec"] += 0.01
        catalog.write(run / "catalog.ecsv", overwrite=True)
        assert cubeflow.open_run(run, path).cube is not None
        catalog[:0].write(run / "catalog.ecsv", overwrite=True)
    for what, cards in (
        ("sky", {"CRPIX1": header["CRPIX1"] + 0.3}),
        ("sky", {"CRVAL1": (header["CRVAL1"] + 180) % 360, "CRVAL2": -header["CRVAL2"]}),
        ("spectral", {"CRPIX3": header["CRPIX3"] + 0.3}),
    ):
        with pytest.raises(CubeflowError, match=f"{what} coordinates are not those"):
            cubeflow.open_run(run, cubeflow.open_cube(path, cards=cards))


def test_an_optical_cube_of_another_band_is_refused(saved_run):
    cards = {"CTYPE3": "AWAV", "CUNIT3": "Angstrom", "CDELT3": 1.25, "CRPIX3": 1}
    blue, red = (
        Geometry.of(cubeflow.open_cube(saved_run / "cube.fits", cards=cards | {"CRVAL3": start}))
        for start in (4750, 4751)
    )
    check_landmarks(blue, landmarks(blue), Table())
    with pytest.raises(CubeflowError, match="spectral coordinates"):
        check_landmarks(red, landmarks(blue), Table())


def test_a_store_that_was_replaced_since_the_search_is_named(run, saved_run, tmp_path, caplog):
    store = tmp_path / "cube.zarr"
    cube, record = (
        cubeflow.convert(saved_run / "cube.fits", store),
        json.loads((run / "run.json").read_text()),
    )
    (run / "run.json").write_text(json.dumps(record | {"input": identify(store)}))
    cubeflow.open_run(run)
    assert not caplog.text
    cubeflow.convert(-cube, store, overwrite=True)
    cubeflow.open_run(run)
    assert "has been modified or copied since the search" in caplog.text


def test_rows_dropped_or_sorted_by_hand_keep_their_masks(run):
    whole = cubeflow.open_run(run)
    whole.catalog[[2, 0]].write(run / "catalog.ecsv", overwrite=True)
    edited = cubeflow.open_run(run)
    assert np.unique(edited.mask).tolist() == [0, 1, 3]
    assert edited.source(3).moments.identical(whole.source(whole.catalog["name"][2]).moments)
    whole.catalog["id"] = [2, 1, 3]
    whole.catalog.write(run / "catalog.ecsv", overwrite=True)
    assert cubeflow.open_run(run).masks is None


def test_a_run_behind_a_url(saved_run, tmp_path):
    url = f"memory://{tmp_path.name}"  # a bucket, with no folder above it
    search(saved_run / "cube.fits", url)
    assert cubeflow.write_products(url, ids=[2]) == f"{url}/products"
    assert cubeflow.write_report(url) == f"{url}/report.html"
    assert cubeflow.open_cube(f"{url}/products/sources/source-00002.fits").equals(
        cubeflow.open_cube(cubeflow.open_run(url).source(2).write(tmp_path / "two.fits"))
    )
    assert len(Table.read(cubeflow.export(url, tmp_path / "all.csv"))) == 3
    with pytest.raises(CubeflowError, match="cannot hold"):  # replacing these would remove what they match
        cubeflow.write_products(url, f"{url}/product[s]", ids=[2])


def test_a_run_serves_whoever_cannot_reach_its_input(run, saved_run):
    record = json.loads((run / "run.json").read_text())
    record["input"]["path"], record["store"] = "closed://survey/cube.fits", "closed://survey/cube.zarr"
    (run / "run.json").write_text(json.dumps(record))
    assert "closed://survey/cube.fits: cannot reach it" in cubeflow.open_run(run).absent
    assert len(Table.read(cubeflow.export(run, run / "all.csv"))) == 3
    shutil.copy(saved_run / "cube.fits", run.parent)
    assert cubeflow.open_run(run).source(1).cubelet.size


def test_stored_runs_open():
    old = cubeflow.open_run(STORED / "run-1")
    assert (len(old.catalog), old.masks, old.cube) == (1, None, None)
    with pytest.raises(CubeflowError, match="run `find` again"):
        old.source(1)
    new = cubeflow.open_run(STORED / "run-1-masks")
    assert new.masks.voxels.tolist() == list(new.catalog["n_voxels"])
    assert (new.noise.shape, np.median(new.noise.channel)) == ((96, 52, 60), pytest.approx(2.9e-5, rel=0.1))
    assert list(new.marked(STORED / "run-1-masks/marks.csv").catalog["mark"]) == ["accept"]


def test_overwriting_replaces_only_products(cli, run):
    assert cli("products run --report")[:2] == (0, "wrote run/products\nwrote run/report.html\n")
    (run / "products/sources/notes.txt").write_text("mine")
    assert "already exists: give --overwrite" in cli("products run --id 2")[2]
    assert cli("products run --id 2 --overwrite")[0] == 0
    assert sorted(path.name for path in (run / "products/sources").iterdir()) == [
        "notes.txt",
        "source-00002.fits",
    ]
    assert np.unique(fits.getdata(run / "products/mask.fits")).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("products nowhere", "no such folder"),
        ("products run/run.json", "it is a file"),
        ("products run --id 0", "no sources have the id '0'; ids count from 1"),
        ("products run -o run/run.json", "it is a file"),
        ("products run --cube run/run.json", "run.json: not a readable FITS"),
        ("products run --only-accepted", "needs marks"),
        ("products damaged", "masks.npz: cannot read it: it is damaged"),
        ("report run -o run/catalog.ecsv --overwrite", "the catalogue itself"),
        ("report run --marks none.csv", "none.csv: No such file"),
        ("export run -o CUBE --overwrite", "one of the run's own files or inputs"),
        ("export run -o run/marks.csv", "one of the run's own files or inputs"),
        ("export run -o list.txt", "give --format"),
        ("export run -o a.csv --cosmology 0.7,0.3", "cosmology must be"),
        ("export run -o a.csv --frame LG", "frame must be one of"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cli, run, saved_run, tmp_path, command, message):
    damaged = shutil.copytree(run, tmp_path / "damaged") / "masks.npz"
    damaged.write_bytes(damaged.read_bytes()[:-200])
    before = sorted(tmp_path.rglob("*"))
    code, output, errors = cli(command.replace("CUBE", str(saved_run / "cube.fits")))
    assert (code, output, errors.count("\n")) == (1, "", 1)
    assert message in errors
    assert sorted(tmp_path.rglob("*")) == before

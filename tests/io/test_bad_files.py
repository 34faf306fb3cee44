"""Files, stores and models that cannot be used: each is refused in one line, with its name and the cause."""

import bz2
import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from onnx import TensorProto, helper

import cubeflow
from cubeflow import CubeflowError
from cubeflow.io.fits import opening
from cubeflow.radio.networks.model_files import load_model


@pytest.fixture(scope="module")
def cube(galaxy):
    return galaxy[0][:20, :30, :32]


@pytest.fixture(scope="module")
def saved(cube, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    cubeflow.write_fits(cube, folder / "cube.fits")
    fits.CompImageHDU(cube.values, cube.cubeflow.header).writeto(folder / "cube.fz")
    cubeflow.convert(cube, folder / "cube.zarr")
    return folder


def with_card(whole, key, value):
    at = whole.index(f"{key:8}=".encode())
    return whole[:at] + f"{key:8}= {value:>20}".ljust(80).encode() + whole[at + 80 :]


def spoilt(data, at=30_000):
    return data[:at] + b"\xff" * 900 + data[at + 900 :]


FILES = [
    ("fits", lambda whole: b"", "it is empty"),
    ("fits", lambda whole: b"<!DOCTYPE html>" * 400, "starts with b'<!DOCTYPE html>'"),
    ("fits", lambda whole: b"PK\x03\x04" + whole, "a zip archive"),
    ("fits", lambda whole: whole[:1000], "truncated"),
    ("fits", lambda whole: whole[:30_000], "truncated"),
    ("fits", lambda whole: with_card(whole, "NAXIS3", 10**9), "truncated"),
    ("fits", lambda whole: with_card(whole, "NAXIS3", -1), "NAXIS3 cannot be -1"),
    ("fits", lambda whole: with_card(whole, "NAXIS", 10**12), "NAXIS cannot be"),
    ("fits", lambda whole: with_card(whole, "NAXIS", 2)[:8640], "no HDU holds a cube"),
    ("fits", lambda whole: with_card(whole, "BITPIX", 24), "BITPIX = 24"),
    ("fits", lambda whole: gzip.compress(whole)[:30_000], "truncated"),
    ("fits", lambda whole: gzip.compress(whole)[:-8] + bytes(8), "CRC"),
    ("fits", lambda whole: gzip.compress(gzip.compress(whole)), "packed twice"),
    ("fits", lambda whole: bz2.compress(with_card(whole, "NAXIS1", 10**6)), "truncated"),
    ("fz", lambda whole: whole[:20_000], "truncated"),
    ("fz", lambda whole: spoilt(whole, 20_000), "decompression"),
    ("fz", lambda whole: with_card(whole, "ZNAXIS3", 10**6), "too few tiles"),
]


@pytest.mark.parametrize(("kind", "spoil", "cause"), FILES)
def test_a_damaged_file(tmp_path, saved, kind, spoil, cause):
    (path := tmp_path / "bad.fits").write_bytes(spoil((saved / f"cube.{kind}").read_bytes()))
    with pytest.raises(CubeflowError, match=f"^{path}: .*{cause}[^\n]*$"):
        cubeflow.open_cube(path).compute()


def test_a_header_without_an_end_is_not_read_to_the_end_of_a_huge_file(tmp_path, saved):
    (path := tmp_path / "bad.fits").write_bytes((saved / "cube.fits").read_bytes()[:800])
    os.truncate(path, 2**36)
    with pytest.raises(CubeflowError, match="an END card is missing"):
        cubeflow.open_cube(path)


def test_an_axis_past_the_limit_is_refused(tmp_path, saved):
    (path := tmp_path / "long.fits").write_bytes(
        with_card((saved / "cube.fits").read_bytes(), "NAXIS3", 2**21)
    )
    os.truncate(path, 2**33)
    with pytest.raises(CubeflowError, match="past the limit"):
        cubeflow.open_cube(path)


def test_unpacking_keeps_only_the_cube_and_has_a_limit(tmp_path, saved, cube, monkeypatch):
    whole = (saved / "cube.fits").read_bytes()
    other = fits.Header({"XTENSION": "IMAGE", "BITPIX": 8, "NAXIS": 1, "NAXIS1": 2880_000})
    for name in ("a.fits", "b.fits"):  # whatever the name says
        (tmp_path / name).write_bytes(gzip.compress(whole + other.tostring().encode() + bytes(2880_000), 1))
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    np.testing.assert_array_equal(cubeflow.open_cube(tmp_path / "a.fits").values, cube.values)
    monkeypatch.setattr(opening, "_TAIL_BYTES", 0)
    with pytest.raises(CubeflowError, match="far more than this cube"):
        cubeflow.open_cube(tmp_path / "b.fits").compute()
    assert 0 < sum(each.stat().st_size for each in folder.iterdir()) <= len(whole)


def test_a_file_cut_short_after_it_was_opened(tmp_path, saved):
    cube = cubeflow.open_cube(path := shutil.copy(saved / "cube.fits", tmp_path))
    os.truncate(path, 30_000)
    with pytest.raises(CubeflowError, match=r"cube\.fits: .*(truncated|changed)"):
        cube.compute()


def edit(path, change):
    change(metadata := json.loads(path.read_text()))
    path.write_text(json.dumps(metadata))


STORES = [
    ("zarr.json", Path.unlink, "lost its zarr.json"),
    ("zarr.json", lambda path: path.write_text('{"a'), "not a Zarr store"),
    ("data/zarr.json", Path.unlink, "has lost data"),
    (
        "data/zarr.json",
        lambda p: edit(p, lambda m: m["chunk_grid"]["configuration"].update(chunk_shape=[0] * 3)),
        "empty chunks",
    ),
    ("fits_header", shutil.rmtree, "has lost fits_header"),
    ("fits_header/zarr.json", lambda path: edit(path, lambda m: m["attributes"].clear()), "lost its cards"),
    ("z/c/0", Path.unlink, "the values of z"),
    ("fits_y/c/0", Path.unlink, "the values of fits_y"),
    ("z/c/0", lambda path: path.write_text("junk"), "damaged"),
]


@pytest.mark.parametrize(("name", "spoil", "cause"), STORES)
def test_a_damaged_store(tmp_path, saved, name, spoil, cause):
    spoil((path := shutil.copytree(saved / "cube.zarr", tmp_path / "bad.zarr")) / name)
    with pytest.raises(CubeflowError, match=f"^{path}: .*{cause}"):
        cubeflow.open_cube(path)


def test_a_store_that_xarray_has_compressed_opens_until_it_is_damaged(tmp_path, saved, cube):
    dataset = xr.open_zarr(saved / "cube.zarr", consolidated=False).drop_encoding()
    dataset.to_zarr(path := tmp_path / "copy.zarr", consolidated=False)
    np.testing.assert_array_equal(cubeflow.open_cube(path).values, cube.values)
    (path / "data/c/0/0/0").write_text("junk")
    with pytest.raises(CubeflowError, match=r"copy\.zarr: cannot read a chunk"):
        cubeflow.open_cube(path).compute()


def one_node(name, operation, **attributes):
    ends = [[helper.make_tensor_value_info(each, TensorProto.FLOAT, ["n", None])] for each in (name, "out")]
    graph = helper.make_graph([helper.make_node(operation, [name], ["out"], **attributes)], "model", *ends)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (b"", "not an ONNX model"),
        (one_node("image", "Relu"), "takes 'image'"),
        (one_node("features", "Relu"), "gives 1 values"),
        (one_node("features", "ReduceLogSum", axes=[1]), "finite"),
    ],
    ids=["empty", "input", "output", "values"],
)
def test_a_wrong_model(tmp_path, model, cause):
    (tmp_path / "classifier.onnx").write_bytes(model)
    with pytest.raises(CubeflowError, match=f"classifier.onnx: .*{cause}"):
        load_model("classifier", tmp_path)


@pytest.mark.parametrize("command", ["info {}", "convert {} out", "find {} -o out"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Path.touch, "it is empty"),
        (Path.mkdir, "it is a folder"),
        (lambda path: path.mkdir() or (path / "table.dat").touch(), "exportfits"),
        (os.mkfifo, "a pipe"),
        (lambda path: path.symlink_to(path), "symbolic links"),
    ],
)
def test_a_command_says_it_in_one_line_and_writes_nothing(cli, tmp_path, command, make, cause):
    make(tmp_path / "bad")
    code, output, errors = cli(command.format("bad"))
    assert (code, output, errors.count("\n"), list(Path().iterdir())) == (1, "", 1, [Path("bad")])
    assert errors.startswith("cubeflow: error: bad: ") and cause in errors


def test_info_describes_a_header_that_cannot_be_searched_and_fails(cli, saved):
    code, output, errors = cli(f"info {saved / 'cube.fits'} --card BMAJ=7")
    assert code == 1 and "RA---SIN" in output and "cube.fits: the beam is" in errors


@pytest.mark.parametrize(
    ("error", "shown"),
    [(OSError(28, "No space left", "run/a"), "run/a: No space left"), (MemoryError(), "--workers")],
)
def test_a_full_disk_or_memory_is_no_traceback(cli, monkeypatch, error, shown):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("cubeflow.describe", fail)
    code, _, errors = cli("info cube.fits")
    assert code == 1 and shown in errors


def test_what_is_no_cube_is_named(saved):
    with fits.open(saved / "cube.fits") as hdus, pytest.raises(CubeflowError, match="not HDUList"):
        cubeflow.open_cube(hdus)
    with pytest.raises(CubeflowError, match="header describes an array"):
        cubeflow.open_cube(saved / "cube.fits", {"BUNIT": "K"})

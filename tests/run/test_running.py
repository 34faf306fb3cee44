"""The command line, the run's folder and the cluster."""

import http.client
import json
import logging
import subprocess
import sys
from urllib.parse import urlsplit

import dask
import numpy as np
import psutil
import pytest
from astropy.table import Table

import cubeflow
from cubeflow import CubeflowError

MANY_TILES = {"cubeflow.task-memory": "2MB"}


@pytest.fixture
def cli(cli, hdu):
    hdu.writeto("cube.fits")
    return cli


def test_find_writes_a_catalogue_and_its_record(cli, galaxy, tmp_path):
    code, output, _ = cli("find cube.fits -o run --beam 7 --min-reliability 0.8")
    assert (code, output.splitlines()[-1]) == (0, "1 source: run/catalog.ecsv")
    assert Table.read("run/catalog.ecsv")["flux"].quantity.to_value("Jy Hz") == pytest.approx(
        galaxy[1]["flux"], rel=0.1
    )
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["input"]["path"] == str(tmp_path / "cube.fits")
    assert (record["settings"]["beam"], record["settings"]["min_reliability"]) == ("7", 0.8)
    assert record["versions"]["cubeflow"] == cubeflow.__version__
    assert {path.stem for path in (tmp_path / "run").iterdir()} == {
        "absorption",
        "catalog",
        "cube",
        "masks",
        "noise",
        "run",
    }


def test_a_result_is_overwritten_only_when_asked(cli, tmp_path):
    cli("find cube.fits -o run")
    before = (tmp_path / "run/catalog.ecsv").read_bytes()
    assert "--overwrite" in cli("find cube.fits -o run --beam 9")[2]
    assert cli("find cube.fits -o run --overwrite --weights missing.fits")[0] == 1
    assert (tmp_path / "run/catalog.ecsv").read_bytes() == before
    assert cli("find cube.fits -o run --beam 9 --overwrite")[0] == 0
    assert (tmp_path / "run/catalog.ecsv").read_bytes() != before


def test_an_empty_catalogue_reads_back(tmp_path):
    cubeflow.find(cubeflow.simulate_cube((64, 40, 40), 0)[0], tmp_path)
    catalog = Table.read(tmp_path / "catalog.ecsv")
    assert (len(catalog), catalog["freq"].unit) == (0, "Hz")


def test_convert_and_info(cli):
    assert cli("convert cube.fits cube.zarr --card CRVAL1=10")[0] == 0
    assert "centre 10.0" in cli("info cube.zarr")[1]
    assert cli("find cube.zarr -o run")[0] == 0


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("find missing.fits -o run", "missing.fits: no such file"),
        ("find cube.fits", "--output"),
        ("find cube.fits -o cube.fits", "cube.fits: cannot write"),
        ("find cube.fits -o run --tile 1,2", "--tile"),
        ("find cube.fits -o run --min-reliability 95", "--min-reliability"),
        ("find cube.fits -o run --workers 0", "--workers"),
        ("find cube.fits -o run --method magic", "--method"),
        ("find cube.fits -o run --beam wide", "beam"),
        ("find cube.fits -o run --card BMAJ=7", "cube.fits: the beam is"),
        ("find cube.fits -o run --hdu SCI", "hdu 'SCI'"),
        ("find cube.fits -o run --config none.toml", "none.toml"),
        ("find cube.fits -o run --tiles 1,2,3", "--tiles"),
        ("info .", "not a Zarr store"),
    ],
)
def test_a_mistake_is_one_line(cli, command, named):
    code, output, errors = cli(command)
    assert code and not output
    assert errors.count("\n") == 1 and named in errors


def test_a_settings_file(cli, tmp_path):
    (tmp_path / "a.toml").write_bytes(
        "\ufeffmin-reliability = 0.7\r\nbeam = [8, 7, 20]\r\nthreshold = 5\r\n".encode()
    )
    assert cli("find cube.fits -o run --config a.toml --threshold 4.5")[0] == 0
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert (settings["min_reliability"], settings["beam"], settings["threshold"]) == (0.7, [8, 7, 20], 4.5)
    (tmp_path / "a.toml").write_text("min_reliabilty = 0.7")
    assert (
        "a.toml: there is no setting 'min_reliabilty'; did you mean min_reliability?"
        in cli("find cube.fits -o b --config a.toml")[2]
    )


def test_a_large_cube_is_stored_and_the_store_is_reused_only_if_it_fits(cli, hdu, tmp_path):
    chunk = tmp_path / "run/cube.zarr/data/c/0/0/0"
    with dask.config.set(MANY_TILES):
        with dask.config.set({"cubeflow.cluster-above": "0s"}):
            assert "dashboard: http://127.0.0.1:" in cli("find cube.fits -o run")[2]
        flux, written = Table.read("run/catalog.ecsv")["flux"][0], chunk.stat().st_mtime_ns
        assert "dashboard" not in cli("find cube.fits -o run --overwrite")[2]
        assert chunk.stat().st_mtime_ns == written
        hdu.data *= 2
        hdu.writeto("cube.fits", overwrite=True)
        cli("find cube.fits -o run --overwrite")
    assert Table.read("run/catalog.ecsv")["flux"][0] == pytest.approx(2 * flux)


def test_a_store_whose_header_was_read_otherwise_is_made_again(hdu, tmp_path):
    hdu.writeto(path := tmp_path / "cube.fits")
    flux = cubeflow.find(path, store=(store := tmp_path / "cube.zarr")).catalog["flux"][0]
    origin = json.loads((store / "zarr.json").read_text())["attributes"]["cubeflow"]["origin"]
    cubeflow.convert(path, store, beam=14, origin=origin, overwrite=True)
    assert cubeflow.find(path, store=store).catalog["flux"][0] == flux


def test_find_makes_a_damaged_store_again(hdu, tmp_path):
    hdu.writeto(path := tmp_path / "cube.fits")
    flux = cubeflow.find(path, store=(store := tmp_path / "cube.zarr")).catalog["flux"][0]
    (store / "data/c/1/0/0").write_bytes(b"short")
    assert cubeflow.find(path, store=store).catalog["flux"][0] == flux


def test_the_local_cluster_listens_on_loopback_only():
    with cubeflow.local_cluster(2) as client:
        listening = [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]
        assert client.scheduler.address.startswith("inproc://")
        site = http.client.HTTPConnection("127.0.0.1", urlsplit(client.dashboard_link).port)
        pages = []
        for _ in range(2):  # the first visit starts the dashboard
            site.request("GET", "/status")
            pages.append((reply := site.getresponse(), reply.read()))
        site.close()
    assert set(listening) == {"127.0.0.1"}
    assert pages[0][0].headers["Location"] == "/status"
    assert pages[1][0].status == 200
    assert b"Bokeh" in pages[1][1]


def test_an_existing_client_of_processes_is_used(hdu, tmp_path):
    from distributed import Client, LocalCluster

    hdu.writeto(tmp_path / "cube.fits")
    expected = cubeflow.find(tmp_path / "cube.fits").catalog
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        cube = cubeflow.open_cube(tmp_path / "cube.fits")
        found = cubeflow.find(cube * 1, tile=(40, 30, 30)).catalog
        np.testing.assert_array_equal(cubeflow.map_overlap(np.negative, cube).values, -hdu.data)
        assert {"search", "measure"} <= set(cluster.scheduler.task_prefixes)
        with pytest.raises(CubeflowError, match="no data"):
            cubeflow.find(cube * 0)
    assert found.pformat() == expected.pformat()


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True, **options
    ).stdout


def test_help_loads_no_scientific_library():
    assert "convert" in python("-m", "cubeflow", "--help")
    assert python("-c", "import sys, cubeflow.cli; print('numpy' in sys.modules)") == "False\n"


@pytest.mark.parametrize("imports", ["cubeflow, xarray", "xarray, cubeflow"])
def test_the_accessor_is_there_in_either_order_of_imports(imports):
    assert (
        python("-c", f"import {imports}; print(xarray.DataArray([[[1.0]]]).cubeflow.rebin(1).shape)")
        == "(1, 1, 1)\n"
    )


def test_the_demo_finds_its_galaxies(cli):
    assert cli("demo")[0] == 0
    found, truth = Table.read("demo/catalog.ecsv"), Table.read("demo/truth.ecsv")
    distance = np.hypot(*(np.asarray(found[axis])[:, None] - truth[axis].data for axis in "xy"))
    assert (distance.min(0) < 3).mean() >= 0.9

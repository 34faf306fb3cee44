import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow.engine.tiling import plan_tile, task_bytes

DATA = np.random.default_rng(0).normal(size=(9, 11, 13)).astype("float32")
tiles = st.tuples(*(st.integers(2, size) for size in DATA.shape))
halos = st.tuples(*(st.integers(0, size + 4) for size in DATA.shape))


@given(
    halo=halos,
    tile=tiles,
    boundary=st.sampled_from(["reflect", "symmetric", "edge", 2.5]),
    lazy=st.booleans(),
)
def test_padding_is_numpys_even_past_the_cube(halo, tile, boundary, lazy):
    def corners(block):
        return np.roll(block, halo, (0, 1, 2)) + 2 * np.roll(block, np.negative(halo), (0, 1, 2))

    mode = {"mode": boundary} if isinstance(boundary, str) else {"constant_values": boundary}
    padded = np.pad(DATA, np.transpose([halo, halo]), **mode)
    expected = corners(padded)[tuple(slice(h, h + n) for h, n in zip(halo, DATA.shape, strict=True))]
    cube = xr.DataArray(DATA).chunk(4) if lazy else DATA
    result = cubeflow.map_overlap(corners, cube, halo=halo, boundary=boundary, tile=tile)
    np.testing.assert_array_equal(result.values, expected)


@given(tile=tiles)
def test_a_chain_equals_its_steps(tile):
    cube, expected = DATA, DATA
    for size, mode in ((3, "mirror"), (5, "constant"), (3, "nearest")):
        cube = cubeflow.map_overlap(
            ndimage.maximum_filter, cube, halo=size // 2, tile=tile, size=size, mode=mode
        )
        expected = ndimage.maximum_filter(expected, size, mode=mode)
    np.testing.assert_array_equal(cube.values, expected)
    assert len(cube.data.dask) == cube.data.npartitions + 1


@given(tile=tiles)
def test_blocks_are_aligned_and_know_their_origin(tile):
    def index(block, origin):
        assert origin[0] % 4 == 0
        return origin[0] + np.indices(block.shape)[0]

    result = cubeflow.map_overlap(index, DATA, halo=1, align={"z": 4}, with_origin=True, tile=tile, dtype=int)
    np.testing.assert_array_equal(result.values, np.indices(DATA.shape)[0])


def test_an_edited_cube_is_not_reread_from_its_source():
    cube = cubeflow.open_cube(DATA)
    assigned = cube.copy()
    assigned[0] = 7
    np.testing.assert_array_equal(cubeflow.map_overlap(np.negative, cube * 2).values, -2 * DATA)
    assert (cubeflow.map_overlap(np.negative, assigned).values[0] == -7).all()


def test_a_persisted_cube_is_not_computed_again():
    calls = []
    cube = cubeflow.map_overlap(lambda block: calls.append(1) or block, DATA).persist()
    cubeflow.map_overlap(np.negative, cube).compute()
    assert len(calls) == 1


def test_several_cubes_reach_the_kernel():
    result = cubeflow.map_overlap(np.subtract, DATA, xr.DataArray(DATA[::-1]).chunk(5), tile=(4, 4, 4))
    np.testing.assert_array_equal(result.values, DATA - DATA[::-1])


def test_a_users_dimensions_come_back():
    own = xr.DataArray(
        DATA, dims=("dec", "ra", "freq"), coords={"freq": ("freq", 1400 + np.arange(13), {"units": "MHz"})}
    )
    own = own.assign_coords(ra=10 - np.arange(11) / 100, dec=40 + np.arange(9) / 100)
    result = cubeflow.map_overlap(ndimage.uniform_filter, own, halo={"z": 1}, size=(3, 1, 1))
    xr.testing.assert_allclose(result.compute(), own.copy(data=ndimage.uniform_filter(DATA, (1, 1, 3))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"halo": -1}, "halo"),
        ({"halo": {"freq": 1}}, "halo"),
        ({"halo": 1.5}, "halo"),
        ({"tile": (0, 1, 1)}, "tile"),
        ({"boundary": "wrap"}, "boundary"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(cubeflow.CubeflowError, match=message):
        cubeflow.map_overlap(np.negative, DATA, **options)


def test_a_kernel_that_trims_is_told_so():
    with pytest.raises(cubeflow.CubeflowError, match="halo included"):
        cubeflow.map_overlap(lambda block: block[1:], DATA).compute()


@given(shape=st.tuples(*[st.integers(1, 20_000)] * 3), halo=st.tuples(*[st.integers(0, 40)] * 3))
def test_a_planned_tile_fits_the_memory(shape, halo):
    with dask.config.set({"cubeflow.task-memory": "100MB"}):
        tile = plan_tile(shape, halo, 16)
    held = [
        max(min(start + step + h, size) - max(start - h, 0) for start in range(0, size, step))
        for size, step, h in zip(shape, tile, halo, strict=True)
    ]
    assert 16 * np.prod(held) <= 100e6
    assert 16 * np.prod(tile) >= min(100e6 / 100, np.prod(shape))


def test_tiles_follow_a_workers_memory_limit():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=8, memory_limit="4.8GB", **options) as cluster,
        Client(cluster) as client,
    ):
        assert task_bytes() == 200e6
        client.retire_workers(list(client.nthreads()), close_workers=True)
        assert not client.nthreads() and task_bytes() == 200e6

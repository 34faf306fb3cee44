"""What cubeflow assumes of Dask's internals. A failure after an upgrade calls for mending engine/_dask.py."""

import ctypes
import gc
import logging
import tracemalloc
import urllib.request
import weakref
from unittest.mock import Mock

import dask
import numpy as np
import pytest
from distributed import system
from distributed.comm import inproc
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow.engine._dask import memory_limit
from cubeflow.engine.graph import Voxels

SLOW_PATH = f"with Dask {dask.__version__}, engine/_dask.py misses this edit: users get the slow path"
DATA = np.random.default_rng(0).normal(size=(12, 11, 13)).astype("float32")
EDITS = [
    lambda c: c * 2 - 1,
    lambda c: c.where((c > 0) & (c.z > 2)).fillna(0),
    lambda c: np.sqrt(abs(c)).astype("float64").clip(0, 1),
    lambda c: c / (1 + c.x) + np.arange(c[0].size).reshape(c.shape[1:]),
    lambda c: c - c[::-1].data,
    lambda c: (c > 0).astype(int) // 1,
    lambda c: c[1:],
    lambda c: c[:, ::-1, 1::2],
    lambda c: c[::2, :-1],
]


def lazy(tile):
    return cubeflow.map_overlap(np.positive, DATA, tile=tile)


@pytest.mark.parametrize("edit", [lambda c: c, lambda c: c.chunk(5), *EDITS])
def test_each_everyday_edit_stays_one_task_a_tile(edit):
    result = cubeflow.map_overlap(np.positive, edit(lazy((5, 6, 7))), halo=1, tile=(4, 5, 6)).data
    assert len(result.dask) == result.npartitions + 1, SLOW_PATH


@given(tile=st.tuples(*[st.integers(3, 13)] * 3), edits=st.lists(st.sampled_from(EDITS), max_size=3))
def test_tasks_read_an_edited_cube_for_themselves(tile, edits):
    cube, expected = lazy(tile).chunk(5), lazy(tile).compute()
    for edit in edits:
        cube, expected = edit(cube), edit(expected)
    assert not Voxels.of(cube.data).is_foreign, SLOW_PATH
    found = cubeflow.map_overlap(np.positive, cube, halo=1, tile=(4, 5, 6))
    np.testing.assert_allclose(found, expected.astype("float32"), rtol=1e-6)


@pytest.mark.parametrize(
    "edit",
    [
        lambda c: c.copy(data=c.data.map_blocks(lambda block: block - block.mean())),
        lambda c: c.copy(data=c.data.map_blocks(np.flip)),
        lambda c: c - c.mean("z"),
        lambda c: c[:, :, :11].copy(data=c[:, :, :11].data.transpose(0, 2, 1)),
        lambda c: c.copy(data=c.data[[1, 0, *range(2, 12)]]),
        lambda c: c.copy(data=c.data[3][None] + c.data),
        lambda c: c.shift(z=1),
    ],
)
def test_any_other_edit_is_left_to_dask(edit):
    cube = edit(lazy((5, 6, 7)))
    np.testing.assert_array_equal(cubeflow.map_overlap(np.positive, cube, tile=(4, 4, 4)), cube)


def test_the_library_leaves_the_process_as_it_was(monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", None)
    monkeypatch.setattr(inproc, "get_ip", probe := Mock(return_value="127.0.0.1"))
    monkeypatch.setattr(ctypes, "CDLL", library := Mock(wraps=ctypes.CDLL))
    with cubeflow.local_cluster(1):
        with cubeflow.local_cluster(1):
            pass
        np.testing.assert_array_equal(lazy((5, 6, 7)), DATA)
    assert inproc.global_manager._ip is None and not probe.called
    assert (None,) not in [call.args for call in library.call_args_list]  # the C library, for mallopt


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_closed_cluster_is_freed_and_logs_nothing(caplog, monkeypatch, is_watched):
    # As when a program configures logging before Dask is imported.
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    caplog.set_level(logging.INFO, "distributed")
    with cubeflow.local_cluster(1) as client:
        np.testing.assert_array_equal(lazy((5, 6, 7)), DATA)
        servers = weakref.WeakSet([client.cluster.scheduler, *client.cluster.workers.values()])
        if is_watched:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(client.dashboard_link).close()
    del client
    gc.collect()
    assert not list(servers)
    assert not [record for record in caplog.records if record.levelno == logging.INFO]
    assert logging.getLogger("distributed").level == logging.INFO


def test_the_memory_limit_is_the_one_that_dask_reads():
    assert memory_limit() == system.MEMORY_LIMIT


@pytest.mark.parametrize("factor", [-1, dask.delayed(int)(-1)], ids=["plain", "deferred"])
def test_computing_holds_few_tiles_beside_the_result(factor):
    ones = np.ones((64, 128, 128), "float32")
    cube = cubeflow.map_overlap(lambda block, factor: factor * block, ones, tile=(2, 128, 128), factor=factor)
    cube.compute()
    tracemalloc.start()
    try:
        assert (cube.compute(scheduler="synchronous").values.min(), cube.values.max()) == (-1, -1)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * cube.nbytes
    finally:
        tracemalloc.stop()


def test_a_gathered_array_shares_its_tiles_with_other_results():
    kernel = Mock(side_effect=np.negative)
    array = cubeflow.map_overlap(lambda block: kernel(block), DATA, tile=(4, 11, 13)).data
    whole, most = dask.compute(array, array.max())
    assert (whole.tolist(), most, kernel.call_count) == ((-DATA).tolist(), -DATA.min(), 3)


def test_each_gathering_has_its_own_result():
    array = lazy((5, 4, 13)).data
    later = dask.delayed(np.asarray)(array)
    results = [
        later.compute(),
        later.compute(),
        array.persist().compute(),
        array.compute(scheduler="processes"),
    ]
    with cubeflow.local_cluster(2):
        results += [later.compute(), array.compute()]
    np.testing.assert_array_equal(results, [DATA] * 6)
    assert not np.shares_memory(*results[:2])

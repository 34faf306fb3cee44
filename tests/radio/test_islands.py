"""Islands and domains, against a search over every pair of voxels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.engine.partition import sky_domains
from cubeflow.radio.lisa.islands import _tile_islands

SHAPE = (30, 41, 37)


def brute_force(cube, threshold, distance):
    places = np.argwhere(cube > threshold)
    scaled = places / np.maximum(distance, 1e-3)
    count, labels = connected_components(cdist(scaled, scaled) <= 1 + 1e-9, directed=False)
    rows = []
    for members in (places[labels == label] for label in range(count)):
        values = cube[tuple(members.T)]
        best = members[values.argmax()]
        rows.append((-values.max(), *best, len(members), *members.min(0), *members.max(0)))
    return sorted(rows)


def as_rows(table):
    names = ["z", "y", "x", "n_voxels", *(f"{axis}_{end}" for end in ("min", "max") for axis in "zyx")]
    return [(-row["peak"], *row[names]) for row in table]


@given(
    seed=st.integers(0, 1000),
    distance=st.sampled_from([0, 1, 1.5, 3, 4.7, 10, (2, 6, 6), (0, 8, 3), (12, 1, 2)]),
    crowding=st.sampled_from([0.1, 0.3, 0.6, 2]),
    tile=st.tuples(*(st.integers(7, size + 2) for size in SHAPE)),
)
def test_islands_equal_brute_force_for_any_tiling(seed, distance, crowding, tile):
    rng = np.random.default_rng(seed)
    share = min(crowding / np.prod(np.broadcast_to(distance, 3) + 1), 0.03)
    cube = (rng.random(SHAPE) < share) * rng.integers(1, 6, SHAPE).astype("float32")  # with many ties
    cube[rng.random(SHAPE) < 0.1] = np.nan
    found = cubeflow.find_islands(cube, 0, distance=distance, tile=tile)
    assert as_rows(found) == brute_force(cube, 0, distance)


@pytest.mark.parametrize(
    ("step", "count"), [((0, 0, 10), 1), ((0, 6, 8), 1), ((1, 6, 8), 2), ((11, 0, 0), 2)]
)
def test_ten_pixels_merge_and_more_do_not(step, count):
    cube = np.zeros(SHAPE)
    cube[3, 4, 5], cube[tuple(np.add((3, 4, 5), step))] = 1, 2
    assert len(cubeflow.find_islands(cube, 0.5, tile=(8, 8, 8))) == count


def test_a_chain_joins_through_tiles_smaller_than_its_links():
    cube = np.zeros((1, 30, 95))
    cube[0, 2, ::9], cube[0, 22, ::9], cube[0, 12, 90], cube[0, 22, 0] = 1, 1, 1, 7
    (island,) = cubeflow.find_islands(cube, 0, tile=(1, 4, 4))
    assert (island["x"], island["y"], island["peak"], island["n_voxels"]) == (0, 22, 7, 23)


@pytest.mark.parametrize(("domains", "border"), [(1, 0), (4, 15), (7, 2), (30, 0)])
def test_domains_and_border_change_nothing(domains, border):
    cube = np.random.default_rng(0).random(SHAPE).astype("float32")
    found = cubeflow.find_islands(cube, 0.996, distance=4, domains=domains, border=border)
    assert as_rows(found) == brute_force(cube, 0.996, 4)


def test_higher_thresholds_add_the_peaks_that_a_lower_one_hides():
    cube = np.random.default_rng(1).random(SHAPE).astype("float32")
    levels, expected = (0.98, 0.99, 0.998), {}
    for level in reversed(levels):
        expected |= {row[1:4]: row for row in brute_force(cube, level, 4)}
    found = cubeflow.find_islands(cube, levels, distance=4, tile=(11, 20, 15))
    assert as_rows(found) == sorted(expected.values())
    assert set(found["threshold"]) == set(levels)


def test_the_challenge_cube_splits_into_equal_squares():
    domains = sky_domains((6668, 5851, 5851), 3025)
    assert len(domains) == 3025
    assert sum(box.size for box in domains) == 6668 * 5851**2
    assert {box.shape for box in domains} == {(6668, y, x) for y in (106, 107) for x in (106, 107)}


def test_a_tile_returns_far_fewer_rows_than_voxels():
    box, core = Box.whole((60, 60, 60)), Box((10, 10, 10), (50, 50, 50))
    (((peaks, _, links),),) = _tile_islands(
        [lambda block, _: block], [0], np.full((1, 3), 10.0), box.stop, lambda b: np.ones(b.shape), box, core
    )
    assert len(peaks) == 1
    assert len(links) <= 1000


def test_nothing_found_is_an_empty_typed_table():
    empty, full = (cubeflow.find_islands(np.ones((4, 5, 6), "float32"), level) for level in (1, 0))
    assert (len(empty), len(full)) == (0, 1)
    assert empty.dtype == full.dtype


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": "high"},
        {"threshold": np.nan},
        {"distance": -1},
        {"distance": (1, 2)},
        {"domains": 0},
        {"domains": 43},
        {"domains": 2.5},
        {"border": -1},
        {"tile": (0, 1, 1)},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(cubeflow.CubeflowError, match=next(iter(options))):
        cubeflow.find_islands(np.zeros(SHAPE), **{"threshold": 1} | options)

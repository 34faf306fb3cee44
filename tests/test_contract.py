"""What every lazy operation promises. A new operation joins by adding a line to OPERATIONS."""

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import Overlap

SHAPE = (48, 38, 45)


def smooth(cube, **options):
    return cubeflow.map_overlap(ndimage.uniform_filter, cube, halo=(2, 1, 3), size=(5, 3, 7), **options)


def zero_blanks(cube, **options):
    return cubeflow.map_overlap(np.nan_to_num, cube, **options)


def with_noise(operation, **fixed):
    def prepare(cube):
        noise = cubeflow.measure_noise(cube)
        return lambda cube, **options: operation(cube, noise, **fixed, **options)

    return prepare


def with_wavelet_noise(k, **bands):
    def prepare(cube):
        noise = cubeflow.measure_wavelet_noise(cube, **bands)
        return lambda cube, **options: cubeflow.denoise(cube, k, noise=noise, **bands, **options)

    return prepare


def with_null(cube):
    null = cubeflow.fit_null(cube, "landau")
    return lambda cube, **options: cubeflow.joint_likelihood(cube, null, window=6, **options)


def with_planes(cube):
    planes = cubeflow.measure_planes(cube)
    return lambda cube, **options: cubeflow.whiten(cube, planes=planes, **options)


def as_is(operation, **fixed):
    return lambda _: lambda cube, **options: operation(cube, **fixed, **options)


# name: (prepare, units or None for the cube's).
# `prepare(cube)` does any reduction, and gives `operation(cube, tile=...)`.
OPERATIONS = {
    "map_overlap": (as_is(lambda cube, **options: smooth(zero_blanks(cube), **options)), "Jy/beam"),
    "rebin": (as_is(cubeflow.rebin, factors=(3, 2, 2)), "Jy/beam"),
    "normalize": (with_noise(cubeflow.normalize), ""),
    "subtract_background": (with_noise(cubeflow.subtract_background), "Jy/beam"),
    "matched_filter": (with_noise(cubeflow.matched_filter, size=1.5, width=60), ""),
    "denoise": (with_wavelet_noise(k=2, scales=2, levels=2), "Jy/beam"),
    "whiten": (with_planes, ""),
    "joint_likelihood": (with_null, ""),
    "optical remove_continuum": (with_noise(cubeflow.remove_continuum), None),
    "optical remove_sky": (with_noise(cubeflow.remove_sky), None),
    "optical normalize": (with_noise(cubeflow.normalize), ""),
    "optical matched_filter": (with_noise(cubeflow.matched_filter, size=1.3, width=150), ""),
}
EDITS = {
    "arithmetic": lambda cube: cube * 2 + 1e-5,
    "where": lambda cube: cube.where(cube.x + cube.y > 12),
    "isel": lambda cube: cube.isel(z=slice(5, None), y=slice(None, None, -1), x=slice(3, 41)),
    "rechunk": lambda cube: cube.chunk({"z": (1, 30, 17), "y": 7, "x": -1}),
}


@pytest.fixture(scope="module")
def cube(name, tmp_path_factory):
    if name.startswith("optical"):
        cube, _ = cubeflow.simulate_field(
            SHAPE, [{"flux": 400, "magnitude": 22}], start=7720, stripes=1, seed=3
        )
    else:
        cube, _ = cubeflow.simulate_cube(SHAPE, [{"flux": 400}], seed=3)
    cube = cube.compute()
    cube[10, 5:9, 7] = np.nan
    return cubeflow.convert(cube, tmp_path_factory.mktemp("contract") / "cube.zarr")


@pytest.fixture(scope="module", params=OPERATIONS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def operation(name, cube):
    return OPERATIONS[name][0](cube)


@pytest.fixture(scope="module")
def whole(operation, cube):
    values = operation(cube.compute(), tile=SHAPE).values
    assert np.nanstd(values) > 0
    return values


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * np.nanmax(abs(expected)))


def refuse(*args, **kwargs):
    raise AssertionError("building the graph computed something")


def test_building_computes_nothing(operation, cube):
    with dask.config.set(scheduler=refuse):
        assert operation(cube).chunks is not None


@given(tile=st.tuples(*(st.integers(size // 3, size + 3) for size in SHAPE)))
def test_chunked_equals_whole(operation, cube, whole, tile):
    assert_same(operation(cube, tile=tile).values, whole)


@pytest.mark.parametrize("edit", EDITS)
def test_chunked_equals_whole_after_an_edit(name, cube, edit):
    lazy, eager = EDITS[edit](cube.chunk({"z": 20, "y": 15, "x": 24})), EDITS[edit](cube.compute()).compute()
    prepare = OPERATIONS[name][0]
    assert_same(prepare(lazy)(lazy, tile=(19, 16, 21)).values, prepare(eager)(eager, tile=SHAPE).values)


def test_a_chain_from_a_store_is_one_task_a_tile(operation, cube):
    result = operation(zero_blanks(cube), tile=(10, 12, 14)).data
    assert len(result.dask) == result.npartitions + 1  # and the one copy of the chain that they share


def test_coordinates_and_units_survive(name, operation, cube):
    result = operation(cube)
    units = cube.units if OPERATIONS[name][1] is None else OPERATIONS[name][1]
    assert result.units.replace(" ", "") == units.replace(" ", "")
    assert result.cubeflow.beam == cube.cubeflow.beam
    world = cube.cubeflow.wcs.wcs_pix2world(result.x[2], result.y[3], result.z[4], 0)
    np.testing.assert_allclose(result.cubeflow.wcs.wcs_pix2world(2, 3, 4, 0), world, rtol=1e-12)


def test_an_array_with_a_header_works(operation, cube):
    own = cubeflow.open_cube(cube.values.astype(">f8"), cube.cubeflow.header)
    assert_same(operation(own).values, operation(cube.drop_vars("variance", errors="ignore")).values)


def test_a_users_own_xarray_works(operation, cube):
    own = xr.DataArray(cube.values, dims=("chan", "row", "column"), attrs={"header": cube.cubeflow.header})
    assert_same(
        operation(own.chunk({"chan": 11})).values,
        operation(cube.drop_vars("variance", errors="ignore")).values,
    )


def test_the_input_is_left_alone(operation, cube):
    own = cube.compute()
    operation(own).compute()
    np.testing.assert_array_equal(own.values, cube.values)


def test_too_small_a_halo_is_caught(operation, cube, whole):
    result = operation(cube, tile=(16, 13, 15))
    source = Voxels.of(result.data).reader
    if hasattr(source, "reach"):
        source.reach //= 4
    elif isinstance(source, Overlap) and any(source.depth):
        source.depth = tuple(depth // 4 for depth in source.depth)
    else:
        assert_same(result.values, whole)
        return
    with pytest.raises(AssertionError):
        assert_same(result.values, whole)

"""Chains of xarray edits: each gives the right coordinates and catalogue, or a refusal."""

import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given, settings
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, Geometry
from cubeflow.core.flux import flux_scale
from cubeflow.core.quantities import C_KMS, HI_HZ

SHAPE = (24, 20, 20)
CARDS = {"NAXIS": 3, "NAXIS1": 20, "NAXIS2": 20, "NAXIS3": 24, "EQUINOX": 2000.0, "CROTA2": 20.0}
CARDS |= {"CTYPE1": "RA---SIN", "CRVAL1": 150.0, "CRPIX1": -4.0, "CDELT1": -2e-3, "BUNIT": "Jy/beam"}
CARDS |= {"CTYPE2": "DEC--SIN", "CRVAL2": 52.0, "CRPIX2": 9.0, "CDELT2": 3e-3, "BMAJ": 0.02, "BMIN": 0.02}
CARDS |= {"CTYPE3": "FREQ", "CRVAL3": 1.3e9, "CRPIX3": -20.0, "CDELT3": 1e5, "CUNIT3": "Hz", "RESTFRQ": HI_HZ}
HEADER, TRUE_WCS = fits.Header(CARDS), WCS(CARDS, fix=False)
INDICES = np.indices(SHAPE, float)


def _relabelled(cube, dim, values):
    return cube.assign_coords({dim: values(np.arange(cube.sizes[dim]))})


def _numbered(cube, dim):
    return cube.assign_coords({dim: np.arange(cube.sizes[dim])})


def _swapped(cube, dim):
    other = next((name for name, each in cube.coords.items() if each.dims == (dim,) and name != dim), dim)
    return cube.swap_dims({dim: other})


def _joined(cube, dim, order):
    return xr.concat([cube.isel({dim: slice(3)}), cube.isel({dim: slice(3, None)})][::order], dim)


# Each takes a cube and one of its dimensions. After any chain of these, the voxels' places are still known.
HARMLESS = {
    "slice": lambda cube, dim: cube.isel({dim: slice(2, -1)}),
    "reverse": lambda cube, dim: cube.isel({dim: slice(None, None, -1)}),
    "sortby": lambda cube, dim: cube.sortby(dim, ascending=False),
    "pad": lambda cube, dim: _numbered(cube.pad({dim: (2, 1)}), dim),
    "concat": lambda cube, dim: _joined(cube, dim, 1),
    "where": lambda cube, dim: cube.where(xr.DataArray(np.arange(cube.sizes[dim]) > 1, dims=dim), drop=True),
    "rename": lambda cube, dim: cube.rename({dim: f"{dim}_"}),
    "exchange": lambda cube, dim: cube.rename({cube.dims[0]: cube.dims[1], cube.dims[1]: cube.dims[0]}),
    "transpose": lambda cube, dim: cube.transpose(..., dim),
    "renumber": _numbered,
    "relabel": lambda cube, dim: _relabelled(cube, dim, lambda at: (dim, 1900 - 3.9 * at, {"units": "km/s"})),
    "copy": lambda cube, dim: cube.copy(data=np.array(cube.values)),
    "arithmetic": lambda cube, dim: (cube + cube) / 2,
}
REGRIDS = {
    "step": lambda cube, dim: cube.isel({dim: slice(1, None, 2)}),
    "coarsen": lambda cube, dim: cube.coarsen({dim: 2}, boundary="trim").reduce(np.mean),
    "interp": lambda cube, dim: _numbered(cube, dim).interp({dim: np.arange(0.5, cube.sizes[dim] - 1)}),
    "reindex": lambda cube, dim: _numbered(cube, dim).reindex({dim: np.arange(-1, cube.sizes[dim] - 1)}),
}
RISKY = {
    "swap_dims": _swapped,
    "drop": lambda cube, dim: cube.drop_vars(dim, errors="ignore"),
    "drop all": lambda cube, dim: cube.drop_vars([n for n, each in cube.coords.items() if dim in each.dims]),
    "reset_coords": lambda cube, dim: cube.reset_coords(drop=True),
    "roll": lambda cube, dim: cube.roll({dim: 2}, roll_coords=True),
    "misjoin": lambda cube, dim: _joined(cube, dim, -1),
    "gap": lambda cube, dim: cube.isel({dim: np.delete(np.arange(cube.sizes[dim]), cube.sizes[dim] // 2)}),
    "reflect": lambda cube, dim: cube.pad({dim: 1}, mode="edge"),
    "less a plane": lambda cube, dim: cube - 0 * cube.isel({dim: cube.sizes[dim] // 2}),
}
EDITS = HARMLESS | REGRIDS | RISKY


def chains(names):
    return st.lists(st.tuples(st.sampled_from(list(names)), st.integers(0, 2)), min_size=1, max_size=4)


def edited(cube, chain):
    for name, axis in chain:
        if min(cube.shape) > 4:
            cube = EDITS[name](cube, cube.dims[axis])
    return cube


def assert_placed(arrays):
    """The values of three arrays are the z, y and x that their voxels had, which tells where they are."""
    z, y, x = (cubeflow.open_cube(each) for each in arrays)
    known = np.isfinite(z.values + y.values + x.values)
    world = WCS(z.cubeflow.header, fix=False).wcs_pix2world(np.argwhere(known)[:, ::-1], 0)
    expected = np.stack([each.values[known] for each in (x, y, z)], axis=1)
    np.testing.assert_allclose(TRUE_WCS.wcs_world2pix(world, 0), expected, atol=1e-4)
    np.testing.assert_allclose(z.freq.values[np.argwhere(known)[:, 0]], world[:, 2], rtol=1e-10)


@pytest.fixture(scope="module")
def indices():
    return [cubeflow.open_cube(each, HEADER).compute() for each in INDICES]


@settings(max_examples=40)
@given(chains(HARMLESS | {name: REGRIDS[name] for name in ("step", "reindex")}))
def test_harmless_edits_keep_every_voxel_in_its_place(indices, chain):
    assert_placed([edited(each, chain) for each in indices])


@settings(max_examples=100)
@given(chains(EDITS))
def test_any_edits_keep_the_places_or_are_refused(indices, chain):
    arrays = [edited(each, chain) for each in indices]
    try:
        assert_placed(arrays)
    except CubeflowError as error:
        assert any(name not in HARMLESS for name, _ in chain) and "coordinate" in str(error)


@pytest.fixture(scope="module")
def row(galaxy):
    return cubeflow.find(galaxy[0]).catalog[0]


@settings(max_examples=8)
@given(chains(HARMLESS))
def test_harmless_edits_keep_the_catalogue(galaxy, row, chain):
    found = cubeflow.find(edited(galaxy[0], chain)).catalog[0]
    assert 3600 * np.hypot(found["ra"] - row["ra"], found["dec"] - row["dec"]) < 0.5
    assert (found["freq"], found["flux"]) == (
        pytest.approx(row["freq"], abs=6e3),
        pytest.approx(row["flux"], 0.03),
    )


@pytest.mark.parametrize("name", [*REGRIDS, "swap_dims", "drop", "less a plane"])
@pytest.mark.parametrize("axis", [0, 2])
def test_one_such_edit_is_never_refused(indices, name, axis):
    assert_placed([edited(each, [("slice", axis), (name, axis)]) for each in indices])


def test_channels_that_groupby_has_renumbered_are_refused(indices):
    cube = indices[0]
    with pytest.raises(CubeflowError, match="bin with `coarsen`"):
        Geometry.of(cube.groupby(cube.z // 2).mean())
    for part in (cube[4:], cube.sel(freq=slice(1.303e9, None)) * 2, cube.coarsen(z=2).mean()):
        assert (part - part[0]).cubeflow.header == part.cubeflow.header


def test_shifting_moves_the_voxels_and_not_the_coordinates(indices):
    for moved in (indices[0].shift(z=3), indices[0].roll(x=3)):
        assert moved.cubeflow.header == indices[0].cubeflow.header


def test_spectral_coordinates_select(indices):
    cube, hz = indices[0], 1.3e9 + 1e5 * (21 + np.arange(24))
    np.testing.assert_allclose(cube.velocity, (hz * u.Hz).to_value("km/s", u.doppler_optical(HI_HZ * u.Hz)))
    assert cube.sel(freq=slice(hz[3] - 1, hz[9] + 1)).z.values.tolist() == [*range(3, 10)]
    assert cube.sel(velocity=C_KMS * (HI_HZ / hz[5] - 1), method="nearest").z == 5
    redder = cubeflow.open_cube(cube, rest_frequency=2 * HI_HZ)
    np.testing.assert_allclose(redder.velocity, C_KMS * (2 * HI_HZ / hz - 1))
    radio = cubeflow.open_cube(cube, cards={"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 0, "CDELT3": 2})
    np.testing.assert_allclose(radio.velocity, 42 + 2 * np.arange(24))
    optical = cubeflow.open_cube(cube, cards={"CTYPE3": "AWAV", "CUNIT3": "nm", "CRVAL3": 500, "CDELT3": 0.1})
    assert optical.sel(wavelength=5025).z == 4 and "freq" not in optical.coords


def test_a_spectral_coordinate_is_trusted_only_if_it_agrees(indices):
    cube = indices[0]
    for same in (
        cube.assign_coords(freq=cube.freq / 1e6),
        cube.assign_coords(velocity=C_KMS * (1 - cube.freq / HI_HZ)),
        cube.assign_coords(freq=("z", np.arange(24)), velocity=("z", np.arange(24))),
    ):
        assert same.cubeflow.header == cube.cubeflow.header
    assert "edited coordinate z" in cubeflow.describe(cube.assign_coords(z=cube.z + 1))
    for name, values in (
        ("freq", cube.freq + 1e6),
        ("freq", ("z", cube.freq.values + 1e6)),
        ("velocity", cube.velocity + 100),
    ):
        with pytest.raises(CubeflowError, match=f"{name} disagrees with the header"):
            Geometry.of(cube.assign_coords({name: values}))


def test_an_empty_selection_says_so(indices):
    with pytest.raises(CubeflowError, match="is empty"):
        Geometry.of(indices[0].sel(freq=slice(1.304e9, 1.303e9)))


COMBINATIONS = {
    "concat z": lambda a, b: xr.concat([a[:9], b[9:]], "z"),
    "concat x": lambda a, b: xr.concat([a[..., :9], b[..., 9:]], "x"),
    "mean": lambda a, b: xr.concat([a, b], "epoch").mean("epoch"),
    "sum": lambda a, b: a + b,
    "where": lambda a, b: xr.where(a > 3, a, b, keep_attrs=True),
    "fillna": lambda a, b: a.fillna(b),
}


@pytest.mark.parametrize("how", COMBINATIONS)
def test_cubes_of_different_headers_are_not_combined(indices, how):
    for cards, cause in (
        ({"CRVAL2": 52.1}, "sky coordinates"),
        ({"CRPIX1": -12.0}, "sky coordinates"),
        ({"CRVAL3": 1.31e9}, "spectral axes"),
        ({"BMAJ": 0.03}, "beams"),
        ({"BUNIT": "mJy/beam"}, "units"),
    ):
        other = cubeflow.open_cube(indices[0], cards=cards)
        assert not other.identical(indices[0])
        with pytest.raises(CubeflowError, match=f"different {cause}"):
            COMBINATIONS[how](indices[0], other)


@pytest.mark.parametrize("how", COMBINATIONS)
@pytest.mark.filterwarnings("ignore:In a future version of xarray")
def test_cubes_of_like_headers_are_combined(indices, how):
    other = cubeflow.open_cube(INDICES[0], CARDS | {"OBJECT": "weights", "BUNIT": "", "CRPIX1": -4.000001})
    combined, alone = (COMBINATIONS[how](indices[0], each) for each in (other, indices[0]))
    assert combined.cubeflow.header == alone.cubeflow.header


@pytest.mark.parametrize("how", ["concat x", "sum"])
@pytest.mark.filterwarnings("ignore:In a future version of xarray")
def test_binned_cubes_of_different_grids_are_not_combined(indices, how):
    other = cubeflow.open_cube(indices[0], cards={"CRPIX1": -12.0})
    with pytest.raises(CubeflowError, match="different coordinates"):
        Geometry.of(COMBINATIONS[how](*(each.coarsen(z=2).mean() for each in (indices[0], other))))


def test_a_cube_of_another_header_is_not_added_in_place(indices):
    cube = indices[0].copy()
    with pytest.raises(ValueError, match="in-place operations"):
        cube += cubeflow.open_cube(cube, cards={"BMAJ": 0.03})
    assert cube.identical(indices[0])


def test_xarray_maps_and_reassembles_the_blocks_of_a_cube(indices):
    cube = indices[0]
    for same in (
        cube.chunk(z=8).map_blocks(abs),
        xr.combine_by_coords([cube[8:], cube[:8]], compat="equals"),
    ):
        xr.testing.assert_allclose(cubeflow.open_cube(same).compute(), cube)


def test_a_saved_copy_combines_with_its_cube_and_another_cutout_does_not(indices, tmp_path):
    cube = indices[0][..., :12]
    cubeflow.write_fits(cube, tmp_path / "left.fits")
    cubeflow.write_fits(indices[0][..., 8:], tmp_path / "right.fits")
    for copy in (cubeflow.open_cube(tmp_path / "left.fits"), cubeflow.convert(cube, tmp_path / "a.zarr")):
        assert (cube + copy).cubeflow.header == cube.cubeflow.header
        with pytest.raises(CubeflowError, match="different sky coordinates"):
            Geometry.of(copy + cubeflow.open_cube(tmp_path / "right.fits"))


def test_padding_continues_the_beams(indices):
    beams = {name: ("z", np.linspace(60, 70, 24)) for name in ("beam_major", "beam_minor", "beam_pa")}
    cube = indices[0].assign_coords(beams)
    np.testing.assert_allclose(flux_scale(Geometry.of(cube.pad(z=2)))[2:-2], flux_scale(Geometry.of(cube)))


def test_coordinates_that_were_persisted_on_a_cluster(indices):
    with cubeflow.local_cluster():
        assert indices[0][3:].chunk(z=5).persist().cubeflow.header == indices[0][3:].cubeflow.header


def test_a_dataset_stands_for_its_cube(indices):
    cube = indices[0][3:].assign_coords(variance=indices[1][3:].variable)
    for dataset in (cube.to_dataset(), cube.reset_coords(), cube.expand_dims("stokes").to_dataset()):
        opened = cubeflow.open_cube(dataset)
        assert opened.cubeflow.header == cube.cubeflow.header and "variance" in opened.coords


def test_a_dataset_is_searched(galaxy, row):
    assert cubeflow.find(galaxy[0].to_dataset()).catalog[0]["flux"] == row["flux"]


def test_a_result_combines_with_the_edited_cube(indices):
    cube = indices[0].swap_dims(z="freq").rename(x="ra").transpose("y", "ra", "freq")
    xr.testing.assert_equal(cubeflow.map_overlap(np.negative, cube).compute(), -cube.astype("float32"))


def own_arrays(coords):
    return [xr.DataArray(each, coords, tuple(coords), attrs={"header": HEADER}) for each in INDICES]


AT = np.arange(20)
OWN = {
    "from 0": {dim: np.arange(size) for dim, size in zip("zyx", SHAPE, strict=True)},
    "from 1": {dim: 1 + np.arange(size) for dim, size in zip("zyx", SHAPE, strict=True)},
    "named": {"freq": 1302.1 + np.arange(24) / 10, "dec": 52 + 3e-3 * AT, "ra": 150 - 3e-3 * AT},
    "velocities": {"velocity": C_KMS * (1 - (1.3021e9 + 1e5 * np.arange(24)) / HI_HZ), "y": AT, "x": AT},
    "unnamed": {
        "z": TRUE_WCS.wcs_pix2world(0, 0, np.arange(24), 0)[2],
        "y": TRUE_WCS.wcs_pix2world(10, AT, 0, 0)[1],
        "x": TRUE_WCS.wcs_pix2world(AT, 10, 0, 0)[0],
    },
}


@settings(max_examples=40)
@given(st.sampled_from(list(OWN)), chains(["reverse", "sortby", "transpose", "copy"]))
def test_an_own_array_may_be_reversed_and_transposed(kind, chain):
    assert_placed([edited(each, chain) for each in own_arrays(OWN[kind])])


@settings(max_examples=80)
@given(
    st.sampled_from(["from 0", "from 1", "named", "unnamed"]),
    chains(["slice", "step", "coarsen", "reverse", "roll", "gap"]),
)
def test_an_own_array_that_is_cut_is_placed_or_refused(kind, chain):
    arrays = [edited(each, chain) for each in own_arrays(OWN[kind])]
    try:
        assert_placed(arrays)
    except CubeflowError as error:
        assert any(name != "reverse" for name, _ in chain) and "coordinate" in str(error)


@pytest.mark.parametrize(
    ("kind", "cut"),
    [("from 0", np.s_[5:, 2:9, ::2]), ("from 1", np.s_[5:, 2:9, ::-1]), ("named", np.s_[9:2:-2])],
)
def test_the_coordinates_of_an_own_slice_place_it(kind, cut):
    assert_placed([each[cut] for each in own_arrays(OWN[kind])])


@pytest.mark.parametrize("cut", [np.s_[3:9, 3:9, 3:9], np.s_[2:-1, 2:-1, 2:-1]])
def test_an_own_slice_that_could_count_from_0_or_1_is_refused(cut):
    with pytest.raises(CubeflowError, match="do not tell which part"):
        cubeflow.open_cube(own_arrays(OWN["from 1"])[0][cut])


@pytest.mark.parametrize("first", [0, 1])
def test_an_own_slice_that_was_numbered_anew_is_refused(first):
    with pytest.raises(CubeflowError, match="do not tell which part"):
        cubeflow.open_cube(own_arrays(OWN[f"from {first}"])[0][..., 5:].assign_coords(x=first + AT[:15]))


@pytest.mark.parametrize("dims", ["freq lat lon", "freq m l", "v dec ra", "v b l", "freq dec east"])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1)])
def test_the_known_names_place_an_own_transposed_array(dims, order):
    arrays = [xr.DataArray(each, dims=dims.split(), attrs={"header": HEADER}) for each in INDICES]
    assert_placed([each.transpose(*(each.dims[n] for n in order)) for each in arrays])


def test_an_own_spectral_coordinate_must_agree_with_the_header():
    own = own_arrays(OWN["named"])[0]
    with pytest.raises(CubeflowError, match="freq disagrees with the header"):
        cubeflow.open_cube(own.assign_coords(freq=own.freq + 3))


def test_an_own_logarithmic_axis_is_not_straightened():
    waves = 5000 * 1.00001 ** np.arange(1500)
    own = xr.DataArray(np.ones((1500, 2, 2)), {"wavelength": ("z", waves, {"units": "AA"})}, tuple("zyx"))
    np.testing.assert_allclose(Geometry.of(own).wavelength(np.arange(1500)), waves, rtol=1e-12)
    with pytest.raises(CubeflowError, match="not evenly spaced"):
        Geometry.of(own.drop_isel(z=700))

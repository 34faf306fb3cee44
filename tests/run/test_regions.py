"""Regions and flags: which voxels they name, and what a search then gives."""

import astropy.units as u
import numpy as np
import pytest
import regions
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow.run.region.areas import blank, circles
from cubeflow.run.region.selection import Selection
from cubeflow.run.settings import read_settings
from tests.runs import saved_run, search  # noqa: F401

SHAPE = (20, 30, 40)
Z, Y, X = np.indices(SHAPE)


@pytest.fixture(scope="module")
def ones():
    cube, _ = cubeflow.simulate_cube(SHAPE, 0)
    return cube.copy(data=np.ones(SHAPE, "float32"))


@pytest.fixture(autouse=True)
def exact(request, monkeypatch):
    """These cubes are so small that a region would be widened to the whole of one."""
    if "widened" not in request.node.name:
        monkeypatch.setattr("cubeflow.run.region.selection.LEAST_BEAMS", 0)


def seen(cube, **options):
    """Whether a search would see each voxel of the whole cube."""
    settings = read_settings(options)
    selection = Selection.of(cube, settings["region"], settings["flag"], settings["flag_radius"])
    kept = np.zeros(cube.shape, bool)
    kept[selection.box.slices] = np.isfinite(selection.applied_to(cube).values)
    return kept


@pytest.mark.parametrize(
    "region",
    [
        "x=5..20,y=3..9,z=10..19",
        " X = 5:20 ; y=9~3  channel=10.. ",
        "5, 20, 3, 9, 10, 99",
        "x=5-20,y=3-9,z=10-19",
        [5, 20, 3, 9, 10, 19],
        {"x": (5, 20), "y": "3 to 9", "z": slice(10, None)},
    ],
    ids=str,
)
def test_ranges_include_both_ends(ones, region):
    expected = (X >= 5) & (X <= 20) & (Y >= 3) & (Y <= 9) & (Z >= 10)
    assert (seen(ones, region=region) == expected).all()
    assert (seen(ones, flag=region) == ~expected).all()


def test_ranges_on_the_sky_and_in_the_spectrum(ones):
    sky = ones.cubeflow.wcs.celestial.pixel_to_world(X, Y)
    a, b = ones.cubeflow.wcs.celestial.pixel_to_world([10.4, 25.4], [5.6, 18.6])
    expected = (
        (sky.ra < a.ra) & (sky.ra > b.ra) & (sky.dec > a.dec) & (sky.dec < b.dec) & (Z >= 4) & (Z <= 11)
    )
    (low, high), (fast, slow) = ones.freq.values[[4, 11]], ones.velocity.values[[4, 11]]
    hours = [each.ra.to_string(u.hour, sep=":", precision=4) for each in (b, a)]
    for region in (
        {"ra": (a.ra, b.ra), "dec": (a.dec.deg, b.dec.deg), "freq": (low * u.Hz, high * u.Hz)},
        f"ra={hours[0]}..{hours[1]},dec={a.dec.deg}..{b.dec.deg},freq={low / 1e6}..{high / 1e6}MHz",
        f"ra={b.ra.deg}..{a.ra.deg},dec={a.dec.deg}..{b.dec.deg},velocity={slow}..{fast}km/s",
    ):
        assert (seen(ones, region=region) == expected).all()
    assert (seen(ones, region=f"velocity={fast}..") == (Z <= 4)).all()
    assert (
        seen(ones, region={"b": (None, sky.galactic.b[0, 9, 9])})
        == (sky.galactic.b <= sky.galactic.b[0, 9, 9])
    ).mean() > 0.999


def test_a_range_of_right_ascension_may_cross_zero(ones):
    cube = cubeflow.open_cube(ones, cards={"CRVAL1": 0.0})
    ra = cube.cubeflow.wcs.celestial.pixel_to_world(X, Y).ra.wrap_at("180d").deg
    for region in ("ra=359.995..0.005", "ra=0.005..359.995", "ra=-0.005..0.005"):
        assert (seen(cube, region=region) == (abs(ra) < 0.005)).all(), region


RING = (np.hypot(X - 19, Y - 14) < 8.3) & ~(np.hypot(X - 19, Y - 14) < 3.3)
DS9 = "# Region file format: DS9 version 4.1\nglobal color=green\nimage\n"
DS9 += "circle(20,15,8.3) # text={Müller}\n-circle(20,15,3.3)\n"


@pytest.mark.parametrize(
    "content",
    [
        DS9.encode(),
        DS9.replace("\n", " \r\n").encode("utf-16"),
        DS9.replace("image", "physical").encode("cp1252"),
        b"annulus(20,15,3.3,8.3)",
        b"#CRTFv0\nannulus[[19pix, 14pix], [3.3pix, 8.3pix]] coord=image",
    ],
)
def test_region_files_count_pixels_as_their_programs_do(ones, tmp_path, content):
    (tmp_path / "a.reg").write_bytes(content)
    assert (seen(ones, region=tmp_path / "a.reg") == RING).all()
    assert (seen(ones, flag=tmp_path / "a.reg") == ~RING).all()


def test_regions_and_lists_on_the_sky(ones, tmp_path):
    wcs = ones.cubeflow.wcs.celestial
    centre = wcs.pixel_to_world(12, 20)
    inside = wcs.pixel_to_world(X, Y).separation(centre) < 13 * u.arcsec
    region = regions.CircleSkyRegion(centre.galactic, 13 * u.arcsec)
    region.write(str(tmp_path / "a.reg"))
    (tmp_path / "bare.txt").write_text(f"# continuum\n{centre.ra.deg:.7f} {centre.dec.deg:.7f}\n10.0 10.0\n")
    (tmp_path / "a.csv").write_text(
        f"name;RA;Dec;radius;z\nA;{centre.ra.deg};{centre.dec.deg};13;0.3\n".replace(".", ",")
    )
    for sep in (" ", ":"):
        (tmp_path / "typed.txt").write_text(centre.to_string("hmsdms", sep=sep, precision=2))
        assert (seen(ones, flag=tmp_path / "typed.txt", flag_radius=13) == ~inside).all()
    (tmp_path / "pixels.txt").write_text("# y x\n20 12\n")
    assert (seen(ones, flag=tmp_path / "pixels.txt", flag_radius=13) == ~inside).all()
    assert (seen(ones, flag=region) == ~inside).all()
    assert (seen(ones, flag=tmp_path / "a.reg") == ~inside).all()
    assert (seen(ones, flag=tmp_path / "a.csv") == ~inside).all()
    assert (seen(ones, flag=tmp_path / "bare.txt", flag_radius="13arcsec") == ~inside).all()
    assert (
        seen(ones, flag=Table({"x": [12], "y": [20]}), flag_radius="3pix") == (np.hypot(X - 12, Y - 20) > 3)
    ).all()


def test_cubes_and_images_of_flags(ones, tmp_path):
    flags = np.random.default_rng(0).integers(-1, 2, SHAPE)
    cubeflow.write_fits(ones.copy(data=flags), tmp_path / "cube.fits")
    fits.writeto(tmp_path / "image.fits", flags[0])
    assert (seen(ones, flag=[tmp_path / "cube.fits", "z=3"]) == ((flags == 0) & (Z != 3))).all()
    assert (seen(ones, flag=tmp_path / "image.fits", region="x=5..") == ((flags[0] == 0) & (X >= 5))).all()


@given(
    st.lists(st.tuples(st.integers(-9, 49), st.integers(-9, 39), st.floats(0, 30)), min_size=1, max_size=4)
)
def test_circles_hold_the_pixels_within_their_radii(listed):
    block = blank(np.zeros(SHAPE, "float32"), (0, 0, 0), circles(*np.array(listed, float).T, SHAPE))
    assert (np.isnan(block) == np.any([(X - x) ** 2 + (Y - y) ** 2 <= r**2 for x, y, r in listed], 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "0,1,2,3"}, "six numbers"),
        ({"region": "freq=1400..1420"}, r"misses x=0..39, y=0..29, z=0..19, freq=1.1e\+09"),
        ({"region": "freq=1,1..1,2GHz"}, "freq cannot be"),
        ({"region": "freq=3..4km/s"}, "converts to Hz"),
        ({"region": "z=0.01..0.02"}, "z counts channels"),
        ({"region": "colour=1..2"}, "colour is not one of"),
        ({"flag": "z=1..2,z=5..6"}, "repeat --flag"),
        ({"flag": "z=0.."}, "leaves nothing to search"),
        ({"flag": "absent.reg"}, "neither a file nor ranges"),
        ({"flag": "bad.reg"}, "not a DS9 region file"),
        ({"flag": Table({"x": [1], "y": [1]}), "flag_radius": "3kg"}, "an angle or pixels"),
        ({"flag_radius": 3}, "needs a list of positions"),
    ],
)
def test_a_slip_is_refused(ones, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.reg").write_text("image\ncircle(5,5,2)\ncircel(9,9,2)\n")
    with pytest.raises(cubeflow.SettingError, match=message):
        cubeflow.find(ones, **options)


def test_a_region_keeps_the_whole_cubes_positions_through_to_the_products(saved_run, cli, tmp_path):  # noqa: F811
    whole = cubeflow.open_run(saved_run / "run")
    (tmp_path / "bad.reg").write_text("image\nbox(68,41,40,40)")
    options = "--region x=6..,y=4..,z=11..149 --flag bad.reg --flag z=120..140 --no-networks --no-continuum"
    code, _, errors = cli(f"find {saved_run}/cube.fits -o part --min-reliability 0.95 {options}")
    assert code == 0, errors
    (tmp_path / "bad.reg").unlink()
    part = cubeflow.open_run("part")
    (row,), expected = part.catalog, whole.catalog[0]
    assert [row[axis] for axis in "xyz"] == pytest.approx([expected[axis] for axis in "xyz"], abs=0.3)
    assert (row["ra"], row["dec"]) == pytest.approx(
        tuple(whole.geometry.wcs.celestial.wcs_pix2world([[row["x"], row["y"]]], 0)[0]), abs=1e-9
    )
    assert row["flux"] == pytest.approx(expected["flux"], rel=0.03)
    assert np.isnan(part.cube.sel(z=130)).all() and np.isnan(part.cube.sel(x=66, y=40)).all()
    assert part.mask.sel(x=22, y=25, z=47) == 1
    masked = part.mask.where(part.mask > 0, drop=False).max(("z", "y")).dropna("x").x
    assert (masked.min(), masked.max()) == (row["x_min"], row["x_max"])
    cubeflow.write_products("part", progress=False)
    with fits.open("part/products/moment0.fits") as hdus:
        y, x = np.unravel_index(np.nanargmax(hdus[0].data), hdus[0].shape)
    assert (x + 6, y + 4) == pytest.approx((row["x"], row["y"]), abs=3)


def test_a_region_of_an_opened_cube_reopens(saved_run, tmp_path):  # noqa: F811
    cube = cubeflow.open_cube(saved_run / "cube.fits")
    search(cube, tmp_path, region={"z": (20, 80)}, continuum=False, weights=None)
    assert cubeflow.open_run(tmp_path).cube.z.values[[0, -1]].tolist() == [20, 80]


def test_a_small_region_is_widened_and_lists_only_its_own_sources(saved_run, tmp_path):  # noqa: F811
    circle = regions.CirclePixelRegion(regions.PixCoord(66, 40), 4)
    search(saved_run / "cube.fits", tmp_path, region=circle, continuum=False)
    (row,), whole = cubeflow.open_run(tmp_path).catalog, cubeflow.open_run(saved_run / "run").catalog[1]
    assert (row["x"], row["flux"], row["flag"]) == pytest.approx((whole["x"], whole["flux"], whole["flag"]))

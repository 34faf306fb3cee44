"""One galaxy or two: simulated pairs and lone discs, and the steps against independent answers."""

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow import Flag
from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import cut_runs, labels_at, paint, to_runs
from cubeflow.core.masks import Masks
from cubeflow.radio.masking import groups
from cubeflow.radio.masking.counterparts import counterpart_odds
from cubeflow.radio.masking.features import pair_features
from cubeflow.radio.masking.from_peaks import _rejoined
from cubeflow.radio.masking.groups import group_masks
from cubeflow.radio.masking.join import log_odds, shipped_layers
from cubeflow.radio.masking.pieces import cut_into_pieces
from cubeflow.radio.masking.train.odds import examples, simulated_cutouts
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise

RMS, SHAPE = 30e-6, (96, 64, 64)
SPIRAL = {"x": 26, "y": 32, "z": 44, "flux": 1500, "hi_size": 45, "rotation": 150, "inclination": 55, "pa": 0}
DWARF = {"flux": 200, "hi_size": 10, "rotation": 50, "inclination": 50, "pa": 120}
PAIRS = {
    "a dwarf on the rim": [SPIRAL, DWARF | {"x": 28, "y": 43, "z": 27}],
    "two spirals": [SPIRAL, SPIRAL | {"x": 39, "z": 50, "flux": 1000, "hi_size": 35, "pa": 70}],
    "two dwarfs side by side": [
        DWARF | {"x": 30, "y": 32, "z": 44},
        DWARF | {"x": 35, "y": 32, "z": 46, "pa": 0},
    ],
}


def find(cube, **options):
    return cubeflow.find(cube, progress=False, **options).catalog


def simulate(sources, shape=SHAPE, **options):
    return cubeflow.simulate_cube(shape, sources, **options)[0].compute()


@pytest.mark.parametrize("name", PAIRS)
def test_a_touching_pair_is_two_rows_with_their_own_fluxes(name):
    found = find(simulate(PAIRS[name]), min_reliability=0.7)
    assert found["group"].tolist() == [1, 1] and (found["flag"] & Flag.BLENDED).all()
    for truth in PAIRS[name]:
        (row,) = found[np.hypot(found["x"] - truth["x"], found["y"] - truth["y"]) < 1.5]
        assert row["flux_mask"] == pytest.approx(truth["flux"], rel=0.2)


def test_without_deblending_a_pair_is_one_row():
    (row,) = find(simulate(PAIRS["two spirals"]), deblend=False, min_reliability=0.9)
    assert row["flux"] == pytest.approx(2500, rel=0.1) and row["group"] == 0


def test_dwarfs_on_one_line_of_sight_are_not_horns():
    pair = [DWARF | {"x": 30, "y": 32, "z": 28}, DWARF | {"x": 33, "y": 32, "z": 64, "flux": 140}]
    found = find(simulate(pair), min_reliability=0.7)
    assert found["group"].tolist() == [0, 0] and not (found["flag"] & Flag.BLENDED).any()


def test_ragged_bright_galaxies_stay_whole():
    places = [{"x": x, "y": y, "z": 40} for x in range(30, 240, 60) for y in range(30, 240, 60)]
    sources = [place | {"flux": 3000, "hi_size": 70, "rotation": 170} for place in places]
    found = find(simulate(sources, (80, 240, 240), population=cubeflow.Population()), min_reliability=0.9)
    assert len(found) == len(places)
    np.testing.assert_allclose(found["flux"], 3000, rtol=0.1)


def test_the_mask_of_a_large_faint_disc_holds_its_outskirts():
    disc = [{"x": 64, "y": 64, "z": 20, "flux": 1500, "hi_size": 220, "rotation": 40, "inclination": 30}]
    light = simulate(disc, (40, 128, 128), rms=0).values
    mask = cubeflow.find(simulate(disc, (40, 128, 128)), progress=False).mask.values
    assert light[mask == 1].sum() > 0.93 * light.sum()


def test_a_galaxy_that_touches_a_foreground_sheet_keeps_its_row():
    cube = simulate([SPIRAL])
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), (1.5, 3, 3))
    sheet = 3 * RMS * np.exp(0.6 * clouds / clouds.std() - (np.arange(96)[:, None, None] - 26) ** 2 / 4)
    found = find(cube + np.float32(sheet))
    (row,) = found[np.hypot(found["x"] - 26, found["y"] - 32) + abs(found["z"] - 44) < 4]
    assert row["flux"] == pytest.approx(SPIRAL["flux"], rel=0.25)


@pytest.mark.parametrize("change", [{"tile": (32, 24, 24)}, {"flip": True}])
def test_neither_tiles_nor_the_bands_direction_change_a_split(change):
    cube = simulate(PAIRS["two spirals"])
    expected = find(cube, networks=False)
    found = find(cube[::-1] if "flip" in change else cube, networks=False, tile=change.get("tile"))
    assert len(found) == 2
    np.testing.assert_allclose(found["flux"], expected["flux"], rtol=0.01 if "flip" in change else 1e-6)


def test_a_mask_too_large_for_a_cutout_is_binned_and_still_split(monkeypatch):
    cube = simulate(PAIRS["two spirals"])
    expected = find(cube, networks=False)
    monkeypatch.setattr(groups, "MOST_CELLS", 8000)
    found = find(cube, networks=False)
    assert abs(found["n_voxels"] - expected["n_voxels"]).max() > 0
    np.testing.assert_allclose(found["flux"], expected["flux"], rtol=0.05)


def test_listed_positions_move_the_odds_and_add_no_row():
    cube = simulate(PAIRS["two dwarfs side by side"])
    noise = cubeflow.measure_noise(cube)
    peaks = cubeflow.find_peaks(cube, noise, threshold=8)
    listed = Table({"x": [30, 35, 10.0], "y": [32, 32, 10.0]})
    doubts = [
        1 - cubeflow.grow_masks(cube, peaks, noise, positions=p).peaks["distinct"][1] for p in (None, listed)
    ]
    assert doubts[1] < doubts[0] / 10
    assert len(find(cube, positions=listed)) == 2
    with pytest.raises(cubeflow.CubeflowError, match="needs ra and dec"):
        find(cube, positions={"name": ["NGC 1"]})


def blobs(seed, turn=lambda cells: cells):
    cells = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(16, 18, 18)), 1.5)
    cells = np.ascontiguousarray(turn(cells * 8 / cells.std()), "float32")
    grid = Grid.of(Noise(cells.shape, np.ones(16)), (1, 1, 1))
    return cut_into_pieces(cells, cells > 1, grid, Box.whole(cells.shape), 10.0)


@pytest.mark.parametrize("turn", [np.flipud, np.fliplr, lambda cells: np.rot90(cells, axes=(1, 2))])
def test_features_do_not_depend_on_how_the_cube_is_turned(turn):
    one, other = (pair_features(pieces) for pieces, _ in (blobs(1), blobs(1, turn)))
    assert len(one) > 5
    np.testing.assert_allclose(
        *(each[np.lexsort(each[:, :2].round(3).T)] for each in (one, other)), atol=1e-3
    )


def test_the_moments_of_joined_pieces_are_those_of_their_cells():
    pieces, labels = blobs(2)
    joined = pieces.joined(np.arange(len(pieces)) % 2)
    expected = ndimage.center_of_mass(pieces.smooth.clip(1e-3), np.where(labels < 0, -1, labels % 2), [0, 1])
    np.testing.assert_allclose(joined.centres, expected @ pieces.to_place.T, rtol=1e-5)


def test_an_entry_between_two_pieces_favours_one_galaxy_and_one_on_each_two():
    pieces, _ = blobs(3)
    pair = [pieces.borders.first[0], pieces.borders.second[0]]
    centres = pieces.centres[pair] @ np.linalg.inv(pieces.to_place).T
    middle = np.average(centres, 0, pieces.flux[pair])[None]
    assert counterpart_odds(pieces, centres)[0] < -3 and counterpart_odds(pieces, middle)[0] > 0


@given(st.integers(0, 2**32), st.integers(1, 3))
@settings(max_examples=20)
def test_runs_are_cut_and_looked_up_as_a_dense_array_is(seed, binning):
    rng = np.random.default_rng(seed)
    mask, labels = rng.random((3, 6, 12)) < 0.6, rng.integers(0, 3, (3, 6, 12), "int32")
    expected = np.where(mask, labels.repeat(binning, 1).repeat(binning, 2)[:, :6, :12], -1)
    runs, of_run, _ = cut_runs(to_runs(mask, (0, 0, 0)), labels, (0, 0, 0), binning)
    paint(runs, of_run, (0, 0, 0), painted := np.full(mask.shape, -1, "int32"))
    np.testing.assert_array_equal(painted, expected)
    np.testing.assert_array_equal(labels_at(runs, of_run, np.argwhere(labels >= 0)), expected.ravel())


def test_the_shipped_odds_are_calibrated_on_fields_that_took_no_part_in_training():
    rng, layers = np.random.default_rng(0), shipped_layers()
    rows = np.concatenate(
        [
            each
            for cutout in simulated_cutouts(1004) + simulated_cutouts(1005)
            for each in examples(cutout, layers, rng)
        ]
    )
    chance, (weight, same) = 1 / (1 + np.exp(-log_odds(layers, rows[:, :-2]))), rows[:, -2:].T
    for chosen in (chance < 0.2, chance > 0.8):
        assert chosen.sum() > 20
        assert abs(np.average((same - chance)[chosen], weights=weight[chosen])) < 0.1


def test_a_doubtful_piece_goes_back_to_its_nearest_neighbour():
    columns = {"x": [10, 30, 27, 50], "y": [5] * 4, "blend": [1, 1, 1, 0], "reliability": [1, 0.9, 0.3, 0.3]}
    runs = np.array([(4, 5, 9, 12), (4, 5, 29, 32), (3, 5, 26, 29), (4, 5, 49, 52)], "int32")
    masks = _rejoined(Masks(Table(columns), runs, np.arange(4), np.zeros(4, bool), np.zeros(0, int)))
    assert masks.peaks["x"].tolist() == [10, 30, 50] and masks.voxels.tolist() == [3, 6, 3]
    assert masks.runs[masks.span(1), 0].tolist() == [3, 4]


def test_horns_stay_in_one_group_where_links_would_chain_the_whole_field():
    """Masks on a lattice are each within reach of the next. Two that nearly touch are a galaxy's horns."""
    corners = [(z, y, x) for z in range(0, 600, 60) for y in range(0, 200, 14) for x in range(0, 200, 14)]
    corners.append((312, 98, 98))
    runs = np.array([(z + dz, y + dy, x, x + 8) for z, y, x in corners for dz in (0, 7) for dy in (0, 7)])
    groups = group_masks(runs, np.repeat(np.arange(len(corners)), 4), (600, 210, 210), 8.0)
    (own,) = (group for group in groups if len(corners) - 1 in group.masks)
    assert corners.index((300, 98, 98)) in own.masks
    assert max(group.box.size for group in groups) < 600 * 210**2 / 100

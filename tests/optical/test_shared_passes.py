"""What shares a pass over the cube comes out as it does from a pass of its own."""

import numpy as np
import pytest

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.optical.cleaning import cutouts, reader
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.spectra import Extraction, spectra_of

SHAPE = (400, 48, 56)


@pytest.fixture(scope="module")
def starry():
    """A field with a star that is bright enough to be subtracted, and its noise."""
    cube = cubeflow.simulate_field(SHAPE, 4, seed=1)[0].compute()
    y, x = np.indices(SHAPE[1:])
    spectrum = 300 * float(np.nanstd(cube)) * (1 + 0.1 * np.sin(np.arange(SHAPE[0]) / 2))
    cube.values += spectrum[:, None, None] * (1 + ((y - 20) ** 2 + (x - 30) ** 2) / 9) ** -2.8
    noise = without_stars(cube, cubeflow.measure_noise(cube))
    assert noise.stars
    return cube, noise


@pytest.fixture(autouse=True)
def thin_slabs(monkeypatch):
    monkeypatch.setattr(reader, "SLAB_VOXELS", 2**15)


def test_spectra_with_and_without_their_continuum(starry):
    cube, noise = starry
    scatter, places = Scatter.of(noise), {"x": [30, 34, 3], "y": [20, 22, 45]}
    wanted = (
        Extraction.of(noise, scatter, {"x": [31, 50], "y": [20, 4]}),
        Extraction.of(noise, scatter, places, continuum=True, deblend=True),
    )
    for each, together in zip(wanted, spectra_of(cube, noise, *wanted), strict=True):
        (alone,) = spectra_of(cube, noise, each)
        np.testing.assert_allclose(together.error, alone.error, rtol=1e-5)
        np.testing.assert_allclose(together.flux / alone.error, alone.flux / alone.error, 1e-5, 1e-3)


def test_cutouts_that_overlap_and_cross_slabs_and_cells(starry, monkeypatch):
    monkeypatch.setattr(cutouts, "_CELL", (150, 30, 30))
    starts = np.random.default_rng(0).integers(-5, SHAPE, (40, 3))
    boxes = [Box.of(start, np.add(start, (45, 13, 11))).clip(Box.whole(SHAPE)) for start in starts]

    def copy(read, box, number):
        return number, np.array(read(box))

    shared = cutouts.Cutouts.of(*starry).map("cut", copy, boxes, range(len(boxes)))
    alone = cleaned(*starry, "pair").map("cut", copy, boxes, range(len(boxes)))
    np.testing.assert_equal(shared, alone)


def test_a_box_is_divided_by_the_scatter_of_its_places(starry):
    scatter, box = Scatter.of(starry[1]), Box.of((7, 10, 15), (390, 31, 44))
    scatter.divide(block := np.ones(box.shape, "float32"), box, 1)
    np.testing.assert_allclose(1 / block, scatter.local(*np.ogrid[box.slices], size=1), rtol=1e-5)

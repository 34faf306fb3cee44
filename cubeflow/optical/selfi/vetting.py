"""Hold the sampler's objects against the data around them.

Its posterior takes the noise for Gaussian. Observed cubes also have flaws, and residuals that a wide ellipse
sums to a sure line.
"""

from functools import partial

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import ndimage, special
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import FWHM
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.matched.sharpness import FlawTest, spectra_around
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.noise.scatter import MEAN_TROUGH
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR
from cubeflow.optical.tuning import SEARCH, VETTING


def most_reliability(cube: xr.DataArray, noise: OpticalNoise, objects: Table) -> np.ndarray:
    """The greatest reliability that each row of `x y z snr size` may have. This reads cutouts."""
    scatter, whole = Scatter.of(noise, [1.0]), Box.whole(noise.shape)
    test, rows = (
        FlawTest.of(noise, scatter.correlated[0]),
        np.column_stack([objects[n] for n in ("z", "y", "x", "snr", "size")]),
    )
    rows[:, :3] = rows[:, :3].round().clip(0, np.subtract(whole.stop, 1))
    boxes = [
        Box.of(row[:3], row[:3] + 1).grow((VETTING.planes, *[max(test.reach, round(row[4]))] * 2)).clip(whole)
        for row in rows
    ]
    judge = partial(_most, noise, scatter, test)
    most = np.array(cleaned(cube, noise, "weighted").map("vetting", judge, boxes, list(rows)))
    # Flaws that only just failed have kin that pass, so an object is doubtful among stronger ones of those.
    order = np.argsort(-rows[:, 3], kind="stable")
    flaws = np.cumsum(_first_at_each_site(rows[order, 1:3], np.isnan(most[order]), test.reach))
    passed = 1 + np.cumsum(most[order] > 0.5)
    most[order] = np.minimum(most[order], passed / (flaws + passed))
    return np.nan_to_num(most)


def _first_at_each_site(pixels: np.ndarray, is_flaw: np.ndarray, reach: int) -> np.ndarray:
    """One bad patch of the field leaves flaws in many planes, and counts once."""
    first, flaws = np.zeros(len(pixels), bool), np.flatnonzero(is_flaw)
    tree = KDTree(pixels[flaws])
    sites = connected_components(tree.sparse_distance_matrix(tree, reach), directed=False)[1]
    first[flaws[np.unique(sites, return_index=True)[1]]] = True
    return first


def _most(
    noise: OpticalNoise,
    scatter: Scatter,
    test: FlawTest,
    read: ReadBox,
    box: Box,
    row: np.ndarray,
) -> float:
    block, place, (snr, size), (y, x) = read(box), row[:3].astype(int), row[3:], np.ogrid[box.slices[1:]]
    z, weights = place[0] - box.start[0], test.weights[box.slices[0]]
    profile = np.exp(-0.5 * (FWHM * noise.distance(y - place[1], x - place[2]) / size) ** 2) * block.any(0)
    spectrum = np.tensordot(block, profile, 2) / np.sqrt(noise.variance_of_sum(profile, (1, 2)) + 1e-30)
    around = spectra_around(spectrum[:, None, None], np.array([[z, 0, 0]]), test.depth)
    (sharpness,) = test.sharpness(block, box.start[0], (place - box.start)[None], np.ones(1), around)
    if sharpness > 1:
        return np.nan if sharpness < SEARCH.near_flaw else 0
    if not block[:, *(place - box.start)[1:]].any():
        return 0.5  # most of it is supposed to lie where there are no data
    spectrum /= scatter.local(*place, size=0) / scatter.coverage[0, *place[1:]]
    taps = (np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2) for sigma in VETTING.sigmas)
    filtered = [
        ndimage.correlate1d(spectrum, each, mode="constant")
        / np.sqrt(
            ndimage.correlate1d(weights**2, each**2) * noise.variance_of_sum(each, (0,)) / (each @ each)
            + 1e-30
        )
        for each in taps
    ]
    best = max(filtered, key=lambda each: each[max(z - 1, 0) : z + 2].max())
    # Emission is positive, so the troughs around a peak show what the noise is at its size and its width.
    excess = max(
        np.maximum(-best, 0).mean() / MEAN_TROUGH / VETTING.chance_excess,
        -best.min() / SEARCH.deepest_trough,
        1,
    )
    shown = min(snr, VETTING.template_gain * best[max(z - 1, 0) : z + 2].max()) / excess
    return float(special.expit((max(shown, 0) ** 2 - EVEN_ODDS_SNR**2) / 2)) if shown < snr else 1

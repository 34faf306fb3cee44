"""Each source's maps, spectra and slices, summed a slab of channels at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import LEFT, RIGHT, to_runs
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.moments import Sums
from cubeflow.detection.moment_sums import (
    CHANNELS,
    TIGHT_CHANNELS,
    VARIANCE,
    VARIANCE_POWERS,
    add_voxels,
    empty_sums,
)
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.products.moment_maps import sample_track, tight_mask, tight_widths
from cubeflow.radio.products.place import Place, places_of


@dataclass(frozen=True)
class Products:
    """A source's sums, in the cube's unit."""

    place: Place
    sums: np.ndarray  # see `moment_maps`
    tight: np.ndarray  # the runs of the mask in which velocities are taken
    image: np.ndarray  # the sum over the mask's channels, inside the mask and out
    spectrum: np.ndarray  # (5, z): in the mask, its error, its pixels; in the mask's outline, its error
    slices: np.ndarray  # (major or minor, values or mask, z, offset)
    extremes: tuple[float, float]  # in the mask
    sigma: float  # of a typical voxel there
    usable: np.ndarray  # whether each of the mask's channels has data
    lags: np.ndarray  # the noise's correlation along the spectrum


Finish = Callable[[Products, Iterator[np.ndarray]], Any]


def map_products(
    label: str,
    finish: Finish,
    cube: xr.DataArray,
    masks: Masks,
    noise: Noise,
    catalog: Table,
    spectral: np.ndarray,
    channels: int | None = None,
) -> list[Any]:
    """`finish(products, slabs)` for each row, in the task that cuts it. `slabs` reads the cubelet again.

    A cubelet reaches `channels` beyond the mask; by default half the mask's length, and at least 10.
    `spectral` is `Calibration.channels`.
    """
    if not len(catalog):
        return []
    places = places_of(geometry := Geometry.of(cube), masks, noise, catalog, channels)
    cut = partial(_cut, finish, Photometer.of(geometry, noise, None), spectral)
    return with_relative_noise(cube, noise).map(label, cut, [place.box for place in places], places)


def _cut(
    finish: Finish, photometer: Photometer, spectral: np.ndarray, read: ReadBox, box: Box, place: Place
) -> Any:
    noise, typical, outline = photometer.noise, photometer.typical, place.outline
    widths = tight_widths((place.runs[:, RIGHT] - place.runs[:, LEFT]).sum() / outline.sum())
    origin = spectral[0, place.core.slices[0]].mean()  # near the line, so that powers of v stay precise
    sums, (image, seen) = empty_sums(outline.shape, origin), np.zeros((2, *outline.shape))
    spectra, planes, extremes, tight_runs, squares = [], [], [], [], 0.0
    for slab in place.slabs:
        (values, sigma), mask = photometer.read(read, slab), place.mask(slab) > 0
        blank = ~np.isfinite(values + sigma)
        values[blank] = np.nan
        planes.append(_slices(values, mask, place))
        values[blank], sigma[blank], mask[blank] = 0, 0, False
        spectra.append(spectrum := np.zeros((5, len(values))))
        spectrum[3:] = values[:, outline].sum(1, dtype=float), np.linalg.norm(sigma[:, outline], axis=1)
        spectrum[3:, spectrum[4] == 0] = np.nan
        if (core := place.core.clip(slab)).size:
            z, y, x = at = core.within(slab)
            own = Sums.of(values[at], sigma[at], mask[at], noise.sky_correlation)
            spectrum[:3, z] = own.spectrum, np.sqrt(own.variance), mask[at].sum((1, 2))
            tight = mask[at] & _significant(photometer, read, place, slab, _snr(values, sigma), widths)[at]
            tight_runs.append(to_runs(tight, core.start))
            own_values, own_sigma = (typical * each[at].astype(float) for each in (values, sigma))
            add_voxels(sums[:, y, x], own_values, own_sigma, mask[at], tight, spectral[:, core.slices[0]])
            squares += own.image_variance.sum()
            image += values[z].sum(0, dtype=float)
            seen += (~blank[z]).sum(0)
            extremes += [inside.min(), inside.max()] if len(inside := values[at][mask[at]]) else []
    spectrum, slices = np.concatenate(spectra, axis=1), np.concatenate(planes, axis=2)
    # Noise is correlated from channel to channel, and from pixel to pixel.
    sums[VARIANCE] *= _correlated(sums[CHANNELS], noise)
    sums[VARIANCE_POWERS] *= _correlated(sums[TIGHT_CHANNELS], noise)
    aperture = outline[place.core.within(box)[1:]][None]
    spectrum[4] *= np.sqrt(
        Sums.of(1.0 * aperture, 1.0 * aperture, aperture, noise.sky_correlation).variance / aperture.sum()
    )
    spectrum[[0, 1, 3, 4]] *= typical
    slices[:, 0] *= typical
    limits = typical * min(extremes, default=np.nan), typical * max(extremes, default=np.nan)
    rms, image = (
        typical * np.sqrt(squares / max(sums[CHANNELS].sum(), 1)),
        np.where(seen, typical * image, np.nan),
    )
    band = noise.channel[place.core.slices[0]] > 0, noise.spectral_correlation
    products = Products(place, sums, np.concatenate(tight_runs), image, spectrum, slices, limits, rms, *band)
    return finish(products, (read(slab)[0] for slab in place.slabs))


def _snr(values: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    return np.divide(
        values, sigma, out=np.zeros(values.shape, "float32"), where=(sigma > 0) & np.isfinite(values)
    )


def _significant(
    photometer: Photometer, read: ReadBox, place: Place, slab: Box, snr: np.ndarray, widths: tuple[int, int]
) -> np.ndarray:
    """`tight_mask` in a slab, whose smoothing needs the channels on each side."""
    deeper = slab.grow((sum(widths) // 2 - 1, 0, 0)).clip(place.box)
    block = np.empty(deeper.shape, "float32")
    block[slab.within(deeper)] = snr
    for side in (deeper.planes(deeper.start[0], slab.start[0]), deeper.planes(slab.stop[0], deeper.stop[0])):
        for part in side.pieces(slab.shape) if side.size else ():
            block[part.within(deeper)] = _snr(*photometer.read(read, part))
    return tight_mask(block, photometer.noise, widths)[slab.within(deeper)]


def _correlated(channels: np.ndarray, noise: Noise) -> np.ndarray:
    """The variance of a sum of so many channels, over that of independent ones."""
    count = channels.astype(int)
    return window_variance(
        np.ones(count.max() + 1), noise.spectral_correlation, 0 * count, count
    ) / count.clip(1)


def _slices(values: np.ndarray, mask: np.ndarray, place: Place) -> np.ndarray:
    tracks = [place.centre + np.outer(place.offsets, step) for step in place.steps]
    return np.array([[sample_track(values, track), sample_track(mask, track.round())] for track in tracks])

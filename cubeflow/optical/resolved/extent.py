"""Where a resolved source lies: its outline on the sky, and in each spaxel a window of velocity.

All the lines of a source come from the same gas. So the strongest one gives the outline and the windows, and
the others are summed in those. Their masks then owe nothing to their own noise.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage, special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.resolved.cutout import Cutout
from cubeflow.optical.tuning import FLAWS, RESOLVED


@dataclass(frozen=True)
class Extent:
    """Maps on a cutout's pixels. Velocities are in km/s from the line."""

    outline: np.ndarray
    ridge: np.ndarray  # the velocity at which each spaxel is brightest
    low: np.ndarray
    high: np.ndarray
    width: float  # the FWHM of the line in a spaxel

    @classmethod
    def of(cls, line: Cutout, emission: np.ndarray, blends: np.ndarray) -> Self:
        """From the voxels above the clip, which may hold other lines, `blends` km/s from this one."""
        velocity, ridge = line.velocity, _ridge(line, emission, blends)
        own = emission & _is_nearest(velocity - ridge, blends)
        half = RESOLVED.window * (width := _local_width(line, own.any(0), ridge, blends))
        # Bright wings and second peaks widen a window.
        low = np.fmin(np.where(own, velocity, np.inf).min(0) - line.kms, ridge - half)
        high = np.fmax(np.where(own, velocity, -np.inf).max(0) + line.kms, ridge + half)
        extent = cls(own.any(0), ridge, low, high, width)
        return replace(extent, outline=_grown(line, extent, blends))

    def shifted(self, kms: float) -> Self:
        """With velocities counted from `kms`."""
        return replace(self, ridge=self.ridge - kms, low=self.low - kms, high=self.high - kms)

    def window(self, line: Cutout, blends: np.ndarray, split: float = 0) -> np.ndarray:
        """A line's voxels, within the outline and beyond it. A doublet's members are `split` km/s apart."""
        velocity = line.velocity
        inside = (velocity >= self.low - split / 2) & (velocity <= self.high + split / 2)
        return inside & _is_nearest(velocity - self.ridge, blends)

    def beside(self, line: Cutout, blends: np.ndarray, split: float = 0) -> np.ndarray:
        """The voxels that are in no line's window, and a plane away from them."""
        free, margin = np.ones(line.box.shape, bool), line.kms + split / 2
        for at in (0, *blends[abs(blends) < 2 * abs(line.velocity).max()]):
            free &= (line.velocity - at < self.low - margin) | (line.velocity - at > self.high + margin)
        return free


def _is_nearest(offset: np.ndarray, blends: np.ndarray) -> np.ndarray:
    """A voxel between two lines goes to the nearer, so that no light counts twice."""
    return (offset >= blends[blends < 0].max(initial=-np.inf) / 2) & (
        offset < blends[blends > 0].min(initial=np.inf) / 2
    )


def _ridge(line: Cutout, emission: np.ndarray, blends: np.ndarray) -> np.ndarray:
    """The lines are stacked, so that a spaxel where a neighbour is the stronger is not misled."""
    ridge, step = np.full(emission.shape[1:], np.nan), np.sign(line.noise.sampling.step[0]) * line.kms
    for size, _ in RESOLVED.scales:
        mean, error = line.smoothed(line.values, line.sigma**2, size)
        snr = ndimage.gaussian_filter1d(mean / np.where(error > 0, error, np.inf), 1, axis=0)
        stack = snr + sum(
            ndimage.shift(snr, (-round(at / step), 0, 0), order=0)
            for at in blends[abs(blends) < RESOLVED.widest_kms]
        )
        stack = np.where(emission, stack, -np.inf)
        is_new = np.isnan(ridge) & (
            stack.max(0) > (RESOLVED.line_snr if size < RESOLVED.scales[-1][0] else -np.inf)
        )
        ridge[is_new] = line.velocity.ravel()[stack.argmax(0)][is_new]
    nearest = ndimage.distance_transform_edt(np.isnan(ridge), return_distances=False, return_indices=True)
    return ndimage.gaussian_filter(ridge[*nearest], line.seeing / FWHM / 2, mode="nearest")


def _local_width(line: Cutout, outline: np.ndarray, ridge: np.ndarray, blends: np.ndarray) -> float:
    """The FWHM in km/s of the line's spectrum, once each spaxel is shifted to its ridge."""
    offset = line.velocity - ridge
    used = outline & _is_nearest(offset, blends) & (abs(offset) < RESOLVED.widest_kms)
    cells = np.round((offset[used] + RESOLVED.widest_kms) / line.kms).astype(int)
    profile = np.bincount(cells, line.values[used]) / np.maximum(np.bincount(cells), outline.sum() / 2)
    parts, _ = ndimage.label(profile > profile.max() / 4)
    sampling, main = line.noise.sampling, parts == parts[profile.argmax()]
    # Above a quarter of its peak, a Gaussian has 0.96 of its height times its FWHM.
    width = line.kms * profile[main].sum() / (0.96 * profile.max() + 1e-30)
    return float(np.clip(width, sampling.at(sampling.lsf_kms, line.plane), RESOLVED.widest_kms))


def _grown(line: Cutout, extent: Extent, blends: np.ndarray) -> np.ndarray:
    """The outline with a margin, and with further rings for as long as each adds flux."""
    image, variance = line.levelled(extent.beside(line, blends)).image(extent.window(line, blends))
    inside = ndimage.binary_fill_holes(extent.outline)
    width = max(line.seeing, 0.15 * np.sqrt(inside.sum() / np.pi))
    rings = np.ceil(ndimage.distance_transform_edt(~inside, line.noise.sampling.sides) / width).astype(int)
    flux, error = (
        np.bincount(rings.ravel(), image.ravel()),
        np.sqrt(np.bincount(rings.ravel(), variance.ravel())),
    )
    last = 1
    while last + 1 < len(flux) and flux[last] > error[last]:
        last += 1
    return (rings <= last) & (variance > 0)


def half_light_area(line: Cutout, image: np.ndarray) -> tuple[float, float]:
    """The fewest pixels that hold half of a smoothed image's light, and those that hold half of a star's."""
    reach = round(6 * line.seeing)
    distance2 = line.noise.sampling.squared_distances(*np.ogrid[-reach : reach + 1, -reach : reach + 1])
    star = line.blur(moffat(distance2, line.seeing, float(line.noise.moffat(line.plane)[1])).mean(0), 1)
    source, point = (
        float(np.argmax(np.cumsum(np.sort(each, axis=None)[::-1]) >= each.sum() / 2) + 1)
        for each in (image, star)
    )
    return source, point


def has_sharp_edge(line: Cutout, window: np.ndarray) -> bool:
    """Whether an image ends at a row or column more abruptly than the PSF allows, as a slice's flaw does."""
    image, variance = line.image(window)
    for axis, width in enumerate(line.seeing * line.noise.sharpest / line.noise.sampling.sides):
        count = np.count_nonzero(variance, 1 - axis)
        used, reach = count > count.max() / 2, round(2 * width)
        if width < FLAWS.undersampled or used.sum() < reach:
            continue
        mean, error = (
            image.sum(1 - axis)[used] / count[used],
            np.sqrt(variance.sum(1 - axis)[used]) / count[used],
        )
        edge = int(np.argmax(abs(np.diff(mean)) / error[1:])) + 1
        near = np.arange(max(edge - reach, 0), min(edge + reach, len(mean)))
        offsets, misfits = near - edge + 0.5, []
        for step in (
            offsets > 0,
            *(special.ndtr(FWHM * (offsets + shift) / width) for shift in (-0.5, 0, 0.5)),
        ):
            design = np.column_stack([step, np.ones(len(near))]) / error[near, None]
            left = mean[near] / error[near] - design @ np.linalg.lstsq(design, mean[near] / error[near])[0]
            misfits.append(left @ left)
        if misfits[0] < min(2.5 * len(near), min(misfits[1:]) - RESOLVED.sharper):
            return True
    return False

"""Bursts of interference, which a scanning dish draws as streaks that are thinner than its beam.

Nothing on the sky is that thin, so each bright place is fitted as a streak of either kind.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, ndimage

from cubeflow.core.numerics.filters import FWHM, boxcar, correlate, gaussian_taps
from cubeflow.core.numerics.jit import jit
from cubeflow.radio.background.lines import find_lines, with_wings
from cubeflow.radio.background.source_mask import negative_sigma
from cubeflow.radio.background.tuning import LINE_COST, SOURCE_SNR

_WIDTHS = 2.0 ** np.arange(-1.5, 2.1, 0.25)  # across a streak, in beams
_THIN = 0.75  # beams; the margin allows for a header's beam that is not exact
_SHORTEST = 2  # beams
_BRIGHT = SOURCE_SNR + 0.4
_CLOUD = 0.1  # of a plane; what is bright over more than this is no streak
_MOST_PLACES = 64  # in a block, which bounds the time


def bright_places(sums: np.ndarray, beam: float) -> Iterator[tuple[float, slice, int, int]]:
    """The S/N, planes and pixel of each compact peak in a block with zeros for blanks, strongest first."""
    step, taps = max(int(beam / 2), 1), gaussian_taps(beam / 2 / FWHM)
    smooth, places = correlate(sums, taps, taps, step), []
    for width in (1, 3):
        scores = smooth if width == 1 else boxcar(smooth, width, np.ones(len(sums), "float32"))
        sigma = negative_sigma(scores)
        for z in np.flatnonzero(scores.max((1, 2)) > _BRIGHT * sigma):
            y, x = np.nonzero(scores[z] > _BRIGHT * sigma[z])
            if len(y) < _CLOUD * scores[z].size:
                columns = scores[z, y, x] / sigma[z], z, y, x, width // 2
                places.append(np.column_stack(np.broadcast_arrays(*columns)))
    rows = np.concatenate([np.zeros((0, 5)), *places])
    rows = rows[np.argsort(-rows[:, 0], kind="stable")].astype(int)
    for _ in range(_MOST_PLACES):
        if not len(rows):
            return
        snr, z, y, x, half = rows[0]
        yield snr, np.s_[max(z - half, 0) : z + half + 1], y * step, x * step
        rows = rows[(abs(rows[:, 1:4] - (z, y, x)) > (3, *[4 * beam / step] * 2)).any(1)]


@jit
def best_streak(image: np.ndarray, y: int, x: int, beam: float) -> tuple[float, float, float, float]:
    """The angle, the sideways shift and the two ends of the line through a pixel with the greatest S/N."""
    (ny, nx), best, found = image.shape, 0.0, (0.0, 0.0, 0.0, 0.0)
    step, spacing = max(beam / 3, 1), np.pi / 36
    sums, angles = np.zeros((2, int(max(ny, nx) / step))), np.arange(36) * spacing
    for _ in range(3):
        for angle in angles:
            sin, cos = np.sin(angle), np.cos(angle)
            for shift in np.arange(-1.0, 1.1, 0.5) * step:
                ends, counts = np.zeros(2, np.int64), np.zeros(2, np.int64)
                for side in range(2):
                    for at in range(1, sums.shape[1]):
                        along = (2 * side - 1) * (at - 0.5) * step
                        row, column = y + along * sin + shift * cos, x + along * cos - shift * sin
                        if not (-0.5 < row < ny - 0.5 and -0.5 < column < nx - 0.5):
                            break
                        sums[side, at] = sums[side, at - 1] + image[round(row), round(column)]
                        counts[side] = at
                score = 0.0
                for side in (0, 1, 0, 1):  # each end in turn
                    total, length, score = sums[1 - side, ends[1 - side]], ends[1 - side] + beam / step, 0.0
                    for at in range(counts[side] + 1):
                        each = (total + sums[side, at]) / np.sqrt(length + at)
                        if each > score:
                            score, ends[side] = each, at
                if score > best:
                    best, found = score, (angle, shift, -ends[0] * step, ends[1] * step)
        spacing /= 4
        angles = found[0] + np.arange(-3, 4) * spacing
    return found


def streak_image(
    image: np.ndarray, y: int, x: int, beam: np.ndarray, correlation: np.ndarray
) -> tuple[tuple[slice, ...], np.ndarray] | None:
    """The box and the image of the streak through a pixel, or None if the sky explains it as well.

    The noise of `image` has this `correlation` by lag, and `beam` is a covariance in pixels.
    """
    size = FWHM * np.linalg.det(beam) ** 0.25
    angle, shift, first, last = best_streak(image, y, x, size)
    along, across = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
    if last - first < _SHORTEST * FWHM * np.sqrt(along @ beam @ along):
        return None
    centre, sigma = (y, x) + shift * across, np.sqrt(across @ beam @ across)
    lengths, offsets = np.arange(first + 0.5, last), np.arange(-round(3 * size), round(3 * size) + 1)
    strip = _sampled(image, centre, along, across, lengths, offsets)
    if np.mean(strip != 0) < 0.5:
        return None
    lags = np.arange(-len(lengths) + 1, len(lengths))
    middle = np.array(correlation.shape) // 2
    by_lag = (len(lengths) - abs(lags)) @ _sampled(
        correlation, middle, along, across, lags, offsets - offsets[0]
    )
    variances, axes = linalg.eigh(linalg.toeplitz(by_lag))
    whiten = axes / np.sqrt(np.maximum(variances, 0.03 * variances.max()))
    shifts = np.linspace(-0.5, 0.5, 5) * max(size / 3, 1)
    strip /= negative_sigma(image[None])[0]
    shapes = np.exp(-0.5 * ((offsets - shifts[:, None]) / (sigma * _WIDTHS[:, None, None])) ** 2)
    shapes = shapes * (strip != 0).sum(0) @ whiten  # a source that an edge cuts is not thin
    gains = np.maximum(shapes @ (strip.sum(0) @ whiten), 0) ** 2 / (shapes**2).sum(-1)
    width, place = np.unravel_index(gains.argmax(), gains.shape)
    if gains[_WIDTHS < _THIN].max() - gains[_WIDTHS >= 1].max() < LINE_COST / 2:
        return None
    ends = centre + np.outer([first, last], along)
    low, high = np.maximum(ends.min(0) - size, 0).astype(int), np.minimum(ends.max(0) + size + 1, image.shape)
    box = tuple(slice(a, int(b)) for a, b in zip(low, high, strict=True))
    grid = np.moveaxis(np.mgrid[box], 0, -1) - centre
    profile = np.exp(-0.5 * ((grid @ across - shifts[place]) / (sigma * _WIDTHS[width])) ** 2)
    return box, (profile * (grid @ along > first - 0.5) * (grid @ along < last + 0.5)).astype("float32")


def _sampled(
    image: np.ndarray, centre: np.ndarray, along: np.ndarray, across: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    places = centre + a[:, None, None] * along + b[:, None] * across
    return ndimage.map_coordinates(image, np.moveaxis(places, -1, 0), order=1, mode="grid-constant")


def burst_spectrum(block: np.ndarray, image: np.ndarray, channels: slice) -> np.ndarray:
    """The amplitude of an image in each plane of a block, within the line that meets some `channels`."""
    amplitudes = np.tensordot(block, image, 2) / (image**2).sum()
    sigma = np.median(abs(np.diff(amplitudes))) + 1e-30  # 0.95σ in white noise
    signs, _ = find_lines(amplitudes.astype(float) / sigma, np.ones(len(block)), len(block))
    lines, _ = ndimage.label(with_wings(np.maximum(signs, 0)))
    return amplitudes * np.isin(lines, lines[channels]) * (lines > 0)

"""Compare an optical cube's variance with the scatter of its data, and rescale it to match."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.cube import variance_of
from cubeflow.core.numerics.robust import APART, MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import steady
from cubeflow.core.quantities import parse_unit
from cubeflow.engine.edited_readers import Pointwise, Sliced
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.readers import ArrayReader, BlockReader, Chunks, DaskReader, Overlap, Reduced, Stack
from cubeflow.io.zarr.store import StoreReader

log = logging.getLogger("cubeflow")
MISTAKEN = {
    2.0: "errors",
    0.5: "a squared variance, as when an extension of errors holds the variance",
    -1.0: "an inverse variance",
}  # by the power that mends it
_SAMPLES = {True: 1200, False: 9000}  # of a plane, with a variance and without
_BANDS = 4  # of whole rows
_SLAB, _RUN = 256, 64
_SMOOTHED = 1.15  # spectral over spatial scatter, above which the cube counts as smoothed on the sky
# The slope of log scatter against log σ is measured on planes whose log σ is this far from the median.
_LEVERAGE, _FEWEST_PLANES = 0.1, 8
# A plane is an outlier if its log scatter is this far off. Sky residuals may do that to this share of them.
_OUTLIER, _MOST_OUTLIERS = 0.25, 0.1
_UNCHANGED = 0.05  # in logs of σ
_EDITS = (ArrayReader, DaskReader, Overlap, Pointwise, Reduced, StoreReader)  # may rescale the data


class PlaneNoise(NamedTuple):
    """What a sample of each plane shows. Scatters are in the stated σ, if there is a variance."""

    along_rows: np.ndarray  # the scatter; not positive if the plane has no data
    along_spectrum: np.ndarray
    stated: np.ndarray  # the lower quartile of that σ
    highest: np.ndarray  # and its maximum
    level: np.ndarray  # the data's median
    samples: np.ndarray  # behind `along_rows`
    given: np.ndarray  # voxels with data
    valid: np.ndarray  # and with a variance, if the cube has one
    negative: np.ndarray
    ends: np.ndarray  # valid voxels that are blank in the next plane

    @property
    def scatter(self) -> np.ndarray:
        """A voxel's noise. Differences along a row understate it in a cube that is smooth on the sky."""
        both = (self.along_rows > 0) & (self.along_spectrum > 0)
        # Lines only add to the scatter along the spectrum, so a low percentile is the least biased.
        hidden = np.percentile(self.along_spectrum[both] / self.along_rows[both], 20) if both.any() else 1
        return self.along_rows * (hidden if hidden > _SMOOTHED else 1)

    @property
    def is_informative(self) -> bool:
        """False if the variance blanks every voxel, or is a constant although the noise varies by plane."""
        if not (used := self.along_rows > 0).any():
            return False
        return bool(self.stated[used].min() < self.highest[used].max() or not self.astray)

    @property
    def astray(self) -> float:
        """The share of the planes whose scatter differs significantly from the median."""
        ratios = self.along_rows[self.quiet] / np.median(self.along_rows[self.along_rows > 0])
        limits = np.maximum(_OUTLIER, 4 * self.errors[self.quiet])
        return (abs(np.log(ratios)) > limits).sum() / len(self.level)

    @property
    def errors(self) -> np.ndarray:
        """Of the scatter's logarithm."""
        return 1.3 / np.sqrt(self.samples + 1)

    @property
    def quiet(self) -> np.ndarray:
        """The planes with data in which no line fills the field."""
        used = self.along_rows > 0
        return used & (abs(self.level - np.median(self.level[used])) <= self.along_rows * self.stated)

    def own_scales(self) -> np.ndarray:
        """Each plane's scatter, as far as it differs significantly from its neighbours'."""
        return np.exp(steady(np.log(filled(self.scatter)), self.errors, 31)[0])

    def power(self) -> float:
        """The power of the stated variance that the scatter follows from plane to plane."""
        if not (quiet := self.quiet).any():
            return 1.0
        stated, scatter = np.log([self.stated[quiet], (self.along_rows * self.stated)[quiet]])
        middle = abs(stated - np.median(stated)) <= np.median(abs(stated - np.median(stated)))
        stated, scatter = stated - np.median(stated[middle]), scatter - np.median(scatter[middle])
        distant = abs(stated) > np.maximum(_LEVERAGE, 2 * self.errors[quiet])
        slope = np.median(scatter[distant] / stated[distant]) if distant.sum() >= _FEWEST_PLANES else 1
        return next((power for power in MISTAKEN if abs(slope / power - 1) < 0.25), 1.0)

    def scales(self) -> np.ndarray:
        """A voxel's noise over its stated σ: one number for most planes, unless the variance misses them."""
        ratio, stated = self.scatter, filled(self.stated)
        usual, is_flat = np.median(ratio[ratio > 0]), np.ptp(stated) < 0.01 * stated[0]
        if self.astray > (0 if is_flat else _MOST_OUTLIERS):
            return self.own_scales()
        # A plane whose variance is plainly understated takes its own scale.
        is_understated = (ratio > 1.4 * usual) & (stated < 0.7 * ndimage.median_filter(stated, 15))
        return np.where(is_understated, ratio, usual)


def filled(values: np.ndarray, count: np.ndarray | None = None) -> np.ndarray:
    """Interpolate over the planes whose `count`, or else whose value, is not positive."""
    good = np.flatnonzero((values if count is None else count) > 0)
    return np.interp(np.arange(len(values)), good, values[good])


def flagged(block: np.ndarray) -> np.ndarray:
    """Blank what is zero or infinite, in the data or in the variance under them."""
    bad = ~np.isfinite(block).all(0) | (block[0] == 0) | (block[1:] <= 0).any(0)
    block[:, bad] = np.nan
    return block


def stacked(data: Voxels, *variance: Voxels) -> Voxels:
    """The data, with any variance under them."""
    stack = Stack([each.reader for each in (data, *variance)])
    stack.dtype = np.result_type(stack.dtype, *(each.reader.dtype for each in variance))
    return data.then(stack, *variance)


def plane_noise(data: Voxels, *variance: Voxels) -> PlaneNoise:
    """From a few bands of rows."""
    voxels, (_, rows, columns) = stacked(data, *variance), data.shape
    height = max(_SAMPLES[bool(variance)] // (columns * _BANDS), 1)
    slabs = Box.whole(voxels.shape).split((_SLAB, rows, columns))
    for step in (max(-(-rows // _BANDS), height), height):  # all rows, if the bands miss the data
        tops = np.arange((step - height) // 2, rows, step)
        levels = np.concatenate(voxels.map("noise", partial(_plane_levels, tops, height), slabs), axis=1)
        if (levels[0] > 0).any() or step == height:
            break
        slabs = Box.whole(voxels.shape).split((max(2**22 // (rows * columns), 1), rows, columns))
    return PlaneNoise(*levels)


def _plane_levels(tops: np.ndarray, height: int, read: ReadBox, box: Box, _: None) -> np.ndarray:
    strips = (Box.of((0, y, 0), (box.stop[0], y + height, box.stop[2])).clip(box) for y in tops)
    block = np.concatenate([read(strip) for strip in strips], axis=2)
    given, block = (abs(block[0]) > 0).reshape(block.shape[1], -1), flagged(block)
    planes, flat = block.shape[1], block.reshape(*block.shape[:2], -1)
    if not (steps := _curvature(_without_continuum(block), 2).reshape(planes, -1)).size:
        return np.zeros((len(PlaneNoise._fields), planes))
    stated, spectral, valid = np.ones((2, planes)), np.zeros(planes), np.isfinite(flat[0])
    if len(block) == 2:
        ordered = np.sort(flat[1])
        stated = np.sqrt(ordered[np.arange(planes), [valid.sum(1) // 4, valid.sum(1) - 1]])
    bends = _curvature(flat[..., :: 1 + flat.shape[2] // _SAMPLES[True]], 0).T
    spectral[APART:-APART] = first_axis_median(abs(bends - first_axis_median(bends)))  # without sky lines
    scatters = MAD_TO_SIGMA * np.array([first_axis_median(abs(steps).T), spectral])
    counts = np.isfinite(steps), given, valid, flat[0] < 0, valid & ~np.concatenate([valid[1:], valid[-1:]])
    return np.array([*scatters, *stated, first_axis_median(flat[0].T), *(each.sum(1) for each in counts)])


def _without_continuum(block: np.ndarray) -> np.ndarray:
    """Stars and galaxies that fill a field curve its rows, but alike in every plane."""
    parts = np.array_split(np.arange(block.shape[1]), max(block.shape[1] // _RUN, 2))
    if len(parts[-1]) < _RUN // 2:
        return block
    knots, middles = np.array([first_axis_median(block[0, at]) for at in parts]), [at.mean() for at in parts]
    left = np.clip(np.searchsorted(middles, planes := np.arange(block.shape[1])) - 1, 0, len(parts) - 2)
    share = ((planes - np.take(middles, left)) / np.diff(middles)[left]).astype("float32")[:, None, None]
    residual = block.copy()
    residual[0] -= np.nan_to_num(knots[left] + share * (knots[left + 1] - knots[left]))
    return residual


def _curvature(block: np.ndarray, axis: int) -> np.ndarray:
    """Second differences, which are free of a source's slope, with the scatter of one voxel."""
    before, middle, after = (
        block[:, *[slice(None)] * axis, at : at - 2 * APART or None] for at in (0, APART, 2 * APART)
    )
    steps = (before[0] - 2 * middle[0] + after[0]) / np.float32(np.sqrt(6))
    return steps / np.sqrt((before[1] + 4 * middle[1] + after[1]) / 6) if len(block) == 2 else steps


@dataclass(eq=False)
class _Rescaled(BlockReader):
    variance: BlockReader
    factors: np.ndarray  # (z,)
    power: float
    dtype: np.dtype = BlockReader.dtype

    def __post_init__(self) -> None:
        self.shape = self.variance.shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self.variance.read(box, chunks) * self.factors[box.slices[0], None, None]
        with np.errstate(divide="ignore", over="ignore"):  # a variance that is not positive stays so
            return np.copysign(abs(block) ** self.power, block).astype(self.dtype, copy=False)


def raised(variance: Voxels, power: float, pivot: float) -> Voxels:
    """(variance / pivot) ** power. The pivot keeps that within float32."""
    factors = np.full(variance.shape[0], 1 / pivot)
    return variance if power == 1 else variance.then(_Rescaled(variance.reader, factors, power))


def stated_variance(cube: xr.DataArray) -> Voxels | None:
    """A cube's variance in the square of its unit, unless an operation has changed what the cube measures.

    Arithmetic and binning leave the coordinate as it was. Where they may have, the data give the scale.
    """
    if (variance := variance_of(cube)) is None or cube.dtype.kind != "f":
        return None
    unit, square = (parse_unit(str(each.attrs.get("units", ""))) for each in (cube, variance))
    is_known = unit is not None and variance.attrs.get("units")
    if is_known and not (unit**2).is_equivalent(square):  # type: ignore[operator]
        return None
    data, voxels = Voxels.of(cube.data), Voxels.of(variance.data)
    factors = np.full(len(cube), square.to(unit**2) if is_known else 1.0)  # type: ignore[operator, union-attr]
    source = data.reader
    while isinstance(source, Sliced):
        source = source.inputs[0]
    if isinstance(source, _EDITS):
        factors = _to_scatter(plane_noise(data, voxels), factors)
    if (factors == 1).all():
        return voxels
    dtype = np.dtype("float32" if abs(np.log10(factors)).max() < 20 else "float64")
    return voxels.then(_Rescaled(voxels.reader, factors, 1, dtype))


def _to_scatter(planes: PlaneNoise, factors: np.ndarray) -> np.ndarray:
    """The factors that give a variance the data's scatter; `factors` if they do."""
    if not (planes.along_rows > 0).any():
        return factors
    scales = planes.scales()
    shown = [scales, planes.along_spectrum[planes.along_spectrum > 0]]  # stars raise the first alone
    slack = max(_UNCHANGED, 4 * np.sum(planes.errors**-2) ** -0.5)
    is_level = np.ptp(np.log(np.percentile(scales, [5, 95]))) < _OUTLIER
    if is_level and any(len(v) and abs(np.log(np.median(v) / factors[0] ** 0.5)) < slack for v in shown):
        return factors
    log.info("scaled the variance by %.3g, to match the scatter of the data", np.median(scales**2 / factors))
    return scales**2

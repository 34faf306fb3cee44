"""SELFI's max-test, and the proposition map that follows from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.partition import plan_cores
from cubeflow.optical.selfi.extremes import discovery_threshold, p_values, proposition_map, scan_extremes

FALSE_ALARM = 0.015  # the paper's
_FLOOR = 3.0  # no fainter peak is listed
_LEAST_NULL = 0.2  # of the field; with less left, nothing is excluded from the null
_Scan = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, repr=False, eq=False)
class MaxTest:
    """The outcome of `max_test`. The cube is read once, when the first map or figure is asked for.

    Maps are (y, x) arrays, NaN where a spectrum is blank.
    """

    cube: xr.DataArray
    false_alarm: float
    false_discovery: float | None
    exclude: np.ndarray
    tile: Any
    ceiling: float = math.inf

    def __repr__(self) -> str:
        return f"<MaxTest of a cube of {self.cube.shape}>"

    @cached_property
    def _scan(self) -> _Scan:
        voxels, whole = Voxels.of(self.cube.data), Box.whole(self.cube.shape)
        cores = sorted(plan_cores(voxels, (1, 1, 1), self.tile), key=lambda core: core.start[::-1])
        slabs = sum(core.start[1:] == (0, 0) for core in cores)
        boxes = [core.grow((1, 1, 1)).clip(whole) for core in cores]
        columns = voxels.map("max-test", _scan_tile, boxes, cores, then=(_join, slabs))
        maps = np.empty((3, *whole.shape[1:]), "float32")
        for core, (part, _) in zip(cores[::slabs], columns, strict=True):
            maps[:, *core.slices[1:]] = np.where(np.isfinite(part[0]), part, np.nan)
        if np.isnan(maps).all():
            raise CubeflowError("the cube holds no data to test: every voxel is blank")
        peaks = np.concatenate([peaks for _, peaks in columns])
        return maps, peaks[np.lexsort(peaks.T[2::-1])]

    @property
    def maximum(self) -> np.ndarray:
        """The greatest value of each spectrum."""
        return self._scan[0][0]

    @property
    def argmax(self) -> np.ndarray:
        """The 0-based plane of that value."""
        return self._scan[0][1]

    @property
    def minimum(self) -> np.ndarray:
        """The least value of each spectrum."""
        return self._scan[0][2]

    @cached_property
    def null(self) -> np.ndarray:
        """What `maximum` would be without sources: the negated minima, sorted."""
        known = np.isfinite(self.minimum)
        clear = known & ~self.exclude
        return np.sort(-self.minimum[clear if clear.sum() >= _LEAST_NULL * known.sum() else known])

    @property
    def p_values(self) -> np.ndarray:
        """The chance that noise alone reaches each spectrum's maximum."""
        return p_values(self.maximum, self.null)

    @cached_property
    def threshold(self) -> float:
        """What a spectrum's maximum must exceed."""
        if self.false_discovery is not None:
            return min(discovery_threshold(self.maximum, self.null, self.false_discovery), self.ceiling)
        return min(float(np.quantile(self.null, 1 - self.false_alarm)), self.ceiling)

    @property
    def proposition(self) -> np.ndarray:
        """0 for noise, 1 above the threshold, and 2 for the local maxima above it."""
        return proposition_map(self.maximum, self.threshold)

    @property
    def peaks(self) -> Table:
        """The `x y z snr` of every 3-D peak and trough beyond ± the threshold, and beyond ±3."""
        z, y, x, snr = self._scan[1].T
        peaks = Table({"x": x.astype(int), "y": y.astype(int), "z": z.astype(int), "snr": snr})
        return peaks[abs(snr) > self.threshold]


def max_test(
    filtered: Any,
    *,
    false_alarm: float | None = None,
    false_discovery: float | None = None,
    exclude: Any = None,
    ceiling: float = math.inf,
    tile: Any = None,
) -> MaxTest:
    """Test whether each spectrum of a filtered cube holds a line, lazily.

    Noise is symmetric and lines are positive, so the spectra's minima show how high noise alone would reach.

    Parameters
    ----------
    filtered : cube
        In units of its noise, as `matched_filter` and `whiten` give it.
    false_alarm : float, default 0.015
        The share of empty spectra that may pass.
    false_discovery : float, optional
        Instead: the share of the passing spectra that may be empty.
    exclude : (y, x) array of bool, optional
        Spectra whose minima are not noise, such as those of stars. They are tested all the same.
    ceiling : float, optional
        A maximum above this passes at any rate. Without it, one over-subtracted patch can hide every line
        that is fainter than the patch is deep.
    tile : (z, y, x), optional

    Returns
    -------
    MaxTest
        The maps, the threshold and the peaks.

    Examples
    --------
    >>> import cubeflow, numpy as np
    >>> noise = np.random.default_rng(0).normal(size=(200, 100, 100))
    >>> test = cubeflow.max_test(noise, false_alarm=0.1)
    >>> round(test.threshold, 1), round(float((test.proposition > 0).mean()), 1)
    (3.3, 0.1)
    """
    cube = as_cube(filtered)
    if false_alarm is not None and false_discovery is not None:
        raise CubeflowError("give either false_alarm or false_discovery, not both")
    for name, rate in (("false_alarm", false_alarm), ("false_discovery", false_discovery)):
        if rate is not None and not 0 < rate < 1:
            raise CubeflowError(f"{name} must be a probability between 0 and 1, not {rate!r}")
    if not ceiling > 0:
        raise CubeflowError(f"ceiling must be a positive S/N, not {ceiling!r}")
    exclude = np.zeros(cube.shape[1:], bool) if exclude is None else np.asarray(exclude, bool)
    if exclude.shape != cube.shape[1:]:
        raise CubeflowError(f"exclude must have the field's shape {cube.shape[1:]}, not {exclude.shape}")
    return MaxTest(cube, false_alarm or FALSE_ALARM, false_discovery, exclude, tile, ceiling)


def _scan_tile(read: ReadBox, box: Box, core: Box) -> _Scan:
    block = read(box).astype("float32", copy=False)
    start, stop = Box.of(*np.subtract(core, box.start))
    maps, flat = scan_extremes(block, start, stop, _FLOOR)
    maps[1] += box.start[0]
    places = np.transpose(np.unravel_index(flat, block.shape)) + box.start
    return maps, np.column_stack([places, block.ravel()[flat]])


def _join(scans: list[_Scan]) -> _Scan:
    maps = scans[0][0].copy()
    for later, _ in scans[1:]:
        np.copyto(maps[:2], later[:2], where=later[0] > maps[0])
        np.minimum(maps[2], later[2], out=maps[2])
    return maps, np.concatenate([peaks for _, peaks in scans])

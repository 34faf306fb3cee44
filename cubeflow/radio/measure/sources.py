"""Measure sources through their masks.

The flux's error follows from the noise's correlations. `draws` and `peaks` give the other columns.
"""

from dataclasses import dataclass, replace
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.cube import as_cube
from cubeflow.core.flux import SURFACE_DENSITY, channel_widths, flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import bounds, paint
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.correlation import sum_variance
from cubeflow.core.numerics.moments import Sums
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.readers import Stack
from cubeflow.engine.tiling import task_bytes
from cubeflow.engine.turns import in_turn
from cubeflow.radio.measure.draws import DRAWS, drawn_parameters
from cubeflow.radio.measure.peaks import peaks_and_profile
from cubeflow.radio.measure.table import build_catalog
from cubeflow.radio.measure.tuning import INTERFERENCE
from cubeflow.radio.noise.model import Noise, require_radio

_BYTES_PER_VOXEL = 64


def measure_sources(cube: Any, masks: Masks, noise: Noise) -> Table:
    """Measure each source's position, flux, line width and shape, with errors. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    masks : Masks
        From `grow_masks`.
    noise : Noise

    Returns
    -------
    astropy.table.Table
        One row for each mask, in their order. What cannot be known is masked.
    """
    require_radio(cube := as_cube(cube), noise)
    geometry = Geometry.of(cube)
    scale = flux_scale(geometry)
    if not len(masks):
        return build_catalog([], masks.peaks, geometry, scale)
    boxes = [Box.of(*corners) for corners in bounds(masks.runs, masks.source)]
    _, y, x = np.mean(boxes, axis=1).T
    to_sky = geometry.sky_matrices(x, y) if geometry.wcs.has_celestial else np.full((len(x), 2, 2), np.nan)
    photometer = Photometer.of(geometry, noise, scale)
    voxels = with_relative_noise(cube, noise)
    items = [
        (masks.runs[span], masks.margin[span], to_sky[at])
        for at, span in enumerate(map(masks.span, range(len(masks))))
    ]
    rows, peaks = voxels.map("measure", photometer.measure, boxes, items), masks.peaks.copy()
    peaks["unseen"] = [row["unseen"] for row in rows]
    catalog = build_catalog(rows, peaks, geometry, scale)
    if "uncleaned" in peaks.meta:
        catalog.meta["uncleaned"] = peaks.meta["uncleaned"]
    return catalog


def with_relative_noise(cube: xr.DataArray, noise: Noise) -> Voxels:
    """What a `Photometer` reads."""
    data, *relative = (Voxels.of(each.data) for each in (cube, noise.relative) if each is not None)
    return data.then(Stack([each.reader for each in (data, *relative)]), *relative)


@dataclass(frozen=True)
class Photometer:
    """What a task needs of the cube and its noise to measure a source."""

    noise: Noise
    typical: float  # σ; sums are taken in this unit, to stay within float32's range
    scale: np.ndarray  # flux per voxel, by channel
    channel_kms: np.ndarray
    channel_width: np.ndarray  # in the flux's spectral unit
    density: np.ndarray  # M☉/pc² × arcsec² per unit of flux, by channel
    beams: np.ndarray
    central_pixel: float  # arcsec²
    per_solid_angle: bool
    slab_voxels: int

    @classmethod
    def of(cls, geometry: Geometry, noise: Noise, scale: u.Quantity | None) -> "Photometer":
        z, unknown = np.arange(geometry.shape[0]), np.full(geometry.shape[0], np.nan)
        matrix, unit = geometry.arcsec_per_pixel, geometry.unit
        return cls(
            replace(noise, relative=None),
            float(np.nanmedian(noise.channel)),
            unknown if scale is None else scale.value,
            geometry.channel_kms(z),
            channel_widths(geometry).value,
            SURFACE_DENSITY / geometry.frequency_ratio(z) ** 4 if geometry.is_hi else unknown,
            np.full((len(z), 3), np.nan) if geometry.beams is None else geometry.beams,
            np.nan if matrix is None else abs(np.linalg.det(matrix)),
            unit is not None and not unit.is_equivalent((u.Jy, u.Jy / u.pix)),
            task_bytes() // _BYTES_PER_VOXEL,
        )

    def measure(self, read: ReadBox, box: Box, item: tuple[np.ndarray, ...]) -> dict[str, float]:
        runs, margin, to_sky = item
        sums, whole = self._sums(read, box, runs, margin)
        if (noisy := self._interference(whole, box)).any():
            channel = self.noise.channel.copy()
            channel[box.slices[0]][noisy] = np.nan
            sums, whole = replace(self, noise=replace(self.noise, channel=channel))._sums(
                read, box, runs, margin
            )
        with in_turn(DRAWS * sums.image.size), np.errstate(invalid="ignore", divide="ignore"):
            row = self._fluxes(whole, box, to_sky)
            row |= drawn_parameters(self, sums.scaled(self._relative_scale(box)), box, to_sky, row["flux"])
            row |= peaks_and_profile(self, whole, box, to_sky)
            row["unseen"] = _unseen(sums, box, self.noise.shape)
        start, stop = bounds(runs[~margin], np.zeros((~margin).sum(), int))[0]
        touches = (start == 0) | (stop == self.noise.shape)
        _, y, x = self.noise.continuum.inside(box.start, box.shape)
        flags = {
            Flag.SKY_EDGE: touches[1:].any(),
            Flag.BAND_EDGE: touches[0],
            Flag.BLANKS: sums.blanks,
            Flag.CONTINUUM: sums.image_variance[y, x].any(),
            Flag.UNRESOLVED: row.pop("variance") < 2 * row.pop("variance_err"),
        }
        for axis, start, stop in zip("zyx", *box, strict=True):
            row |= {f"{axis}_min": start, f"{axis}_max": stop - 1}
        return row | {"flag": sum(flag for flag, raised in flags.items() if raised), "n_voxels": whole.voxels}

    def slabs(self, box: Box) -> list[Box]:
        """Runs of channels that fit a task's memory."""
        return box.pieces((max(self.slab_voxels // (box.shape[1] * box.shape[2]), 1), *box.shape[1:]))

    def read(self, read: ReadBox, slab: Box) -> tuple[np.ndarray, np.ndarray]:
        """The cleaned voxels and their noise, both over `typical`."""
        values, *relative = read(slab)
        pattern = relative[0] if relative else np.float32(1)
        values = self.noise.clean(values / pattern, slab.start) * pattern
        values[values == 0] = np.nan
        sigma = pattern / self.noise.divide(np.full(slab.shape, self.typical, "float32"), slab.start)
        return values / np.float32(self.typical), sigma

    def _interference(self, sums: Sums, box: Box) -> np.ndarray:
        """The channels whose interference adds more error than a typical channel adds flux."""
        sigma = np.nan_to_num(self.noise.channel[box.slices[0]])
        noisy = sigma > INTERFERENCE * np.median(sigma[sigma > 0]) if sigma.any() else sigma > 0
        return noisy & (np.sqrt(sums.variance) > sums.spectrum[~noisy].mean())

    def _sums(self, read: ReadBox, box: Box, runs: np.ndarray, margin: np.ndarray) -> list[Sums]:
        """Without the margin, and with it."""
        slabs = [self._sum(read, slab, runs, margin) for slab in self.slabs(box)]
        return [Sums.join(each) for each in zip(*slabs, strict=True)]

    def _sum(self, read: ReadBox, slab: Box, runs: np.ndarray, margin: np.ndarray) -> list[Sums]:
        values, sigma = self.read(read, slab)
        mask = np.zeros(slab.shape, "int32")
        paint(runs, (2 - margin).astype("int32"), slab.start, mask)
        return [Sums.of(values, sigma, mask > level, self.noise.sky_correlation) for level in (1, 0)]

    def flux_per_voxel(self, box: Box, to_sky: np.ndarray) -> np.ndarray:
        """In each of a source's channels."""
        pixel = abs(np.linalg.det(to_sky)) / self.central_pixel if self.per_solid_angle else 1
        return pixel * self.scale[box.slices[0]]

    def _fluxes(self, sums: Sums, box: Box, to_sky: np.ndarray) -> dict[str, float]:
        scales, row = {"voxel_sum": 1.0, "flux": self.flux_per_voxel(box, to_sky)}, {}
        for name, scale in scales.items():
            row[name] = self.typical * (sums.spectrum * scale).sum()
            row[f"{name}_err"] = self.typical * np.sqrt(self.total_variance(np.sqrt(sums.variance) * scale))
        return row

    def _relative_scale(self, box: Box) -> np.ndarray:
        """The flux per voxel of each channel, which follows its beam, over that of the middle one."""
        scale = self.scale[box.slices[0]]
        return np.nan_to_num(scale / scale[len(scale) // 2], nan=1)

    def total_variance(self, sigma: np.ndarray) -> float:
        """Of the sum of channels with these errors."""
        return sum_variance(sigma, self.noise.spectral_correlation)


def _unseen(sums: Sums, box: Box, shape: tuple[int, ...]) -> float:
    """The flux that may lie in blanks or beyond the cube, over the flux that was seen.

    A source that an edge cuts at its peak has as much beyond it as within.
    """
    share = sums.blanks / max(sums.voxels - sums.blanks, 1)
    for profile, start, stop, size in zip(
        (sums.spectrum, sums.image.sum(1), sums.image.sum(0)), *box, shape, strict=True
    ):
        if profile.max() > 0:
            share += profile[[0, -1]].clip(0) @ [start == 0, stop == size] / profile.max()
    return float(share)

"""What an optical source's products take from its masks."""

from dataclasses import dataclass
from functools import cached_property, partial

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.geometry import Geometry
from cubeflow.core.line_list import REST, centroid_of, form_of
from cubeflow.core.mask_runs import bounds, paint, to_runs
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import lazy_product
from cubeflow.optical.cleaning.star_subtraction import without_point_sources, without_stars
from cubeflow.optical.cleaning.starless import stars_in
from cubeflow.optical.measure.tables import flux_scales
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.products.line_maps import MappedLine, line_maps
from cubeflow.optical.products.writer import LineMaps, OpticalProducts
from cubeflow.optical.redshift.line_profiles import PLAIN
from cubeflow.optical.resolved.cutout import cutout_voxels
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.transforms.labels import label_cube

_SLAB_PLANES = 256
_FOOTPRINT = 2  # a compact source's maps reach this many FWHM from its centre


@dataclass(frozen=True)
class MaskedCube:
    """A searched cube with the masks of its resolved sources."""

    cube: xr.DataArray
    noise: OpticalNoise
    lines: Table
    masks: LineMasks

    @cached_property
    def starless(self) -> OpticalNoise:
        """The noise, with the point sources that were subtracted before the masks were made."""
        return without_point_sources(self.cube, self.noise, self.masks.points)

    def runs(self, source: int) -> np.ndarray:
        """Of all the lines of a source; none if it is compact."""
        return self.masks.runs[np.isin(self.masks.mask, np.flatnonzero(self.masks.source == source))]

    def bounds(self, source: int) -> Box:
        """Of the masks of a resolved source."""
        runs = self.runs(source)
        return Box.of(*bounds(runs, np.zeros(len(runs), int))[0])

    def labels(self, ids: np.ndarray) -> xr.DataArray:
        """A lazy cube with the `id` of each of these sources in its masks, and 0 elsewhere."""
        masks, none = self.masks, np.zeros(0, int)
        return label_cube(
            self.cube, Masks(Table(), masks.runs, masks.source[masks.mask] - 1, none, none), ids
        )

    def cleaned(self) -> xr.DataArray:
        """The cube without its continuum, its sky residuals and its point sources, lazy."""
        noise = without_point_sources(self.cube, without_stars(self.cube, self.noise), self.masks.points)
        return lazy_product(self.cube, noise, "residual", "cleaned", None)

    def spectra(self, ids: list[int]) -> list[np.ndarray]:
        """The (flux or error, z) within the outlines of resolved sources, with their continuum."""
        boxes = [self.bounds(source).planes(0, self.noise.shape[0]) for source in ids]
        add = partial(_outline_spectrum, self.starless)
        return cutout_voxels(self.cube, self.noise, "sky pair").map(
            "spectra", add, boxes, [*map(self.runs, ids)]
        )

    def maps(self, row: Table, products: OpticalProducts, which: list[int]) -> list[LineMaps]:
        """Of some of `products.lines`, for a catalogue's one row."""
        sampling, geometry, lines = self.noise.sampling, Geometry.of(self.cube), self.lines[products.lines]
        (source,), (redshift,), centre = (
            row["id"],
            column(row, "redshift"),
            (column(row, "y")[0], column(row, "x")[0]),
        )
        runs = [self.masks.runs_of(source, z) for z in column(lines, "z")]
        is_resolved, scales = any(map(len, runs)), flux_scales(geometry, sampling) / sampling.pixel**2
        runs = [each if len(each) else self._footprint(row, products, at) for at, each in enumerate(runs)]
        unit = LINE_FLUX / u.arcsec**2
        if np.isnan(scales).any():
            scales, unit = abs(sampling.step), geometry.unit and geometry.unit * u.AA
        jobs = []
        for at in which:
            name, z = str(lines["name"][at]), column(lines, "z")[at]
            expected = sampling.plane(centroid_of(name) * (1 + redshift)) if name in REST else np.nan
            others = np.concatenate([runs[at][:0], *runs[:at], *runs[at + 1 :]])
            form, brightness = form_of(name) if name in REST else PLAIN, float(sampling.at(scales, z))
            jobs.append(
                MappedLine(
                    float(np.nan_to_num(expected, nan=z)),
                    form,
                    runs[at],
                    others,
                    centre,
                    is_resolved,
                    brightness,
                )
            )
        found = line_maps(
            self.cube, self.starless if is_resolved else self.noise, [products.box] * len(jobs), jobs
        )
        return [
            LineMaps(*each, job.runs, unit, float(sampling.at(sampling.wavelength, job.plane)))
            for each, job in zip(found, jobs, strict=True)
        ]

    def _footprint(self, row: Table, products: OpticalProducts, at: int) -> np.ndarray:
        """A compact source's narrow band and half as much again, less the planes of its other lines."""
        noise, box = self.noise, products.box.planes(*products.windows[at])
        box = box.grow((box.shape[0] // 4, 0, 0)).clip(Box.whole(noise.shape))
        z, y, x = np.ogrid[box.slices]
        size = np.fmax(column(row, "size", u.arcsec)[0] / noise.sampling.pixel, noise.moffat(box.start[0])[0])
        near = noise.distance(y - column(row, "y")[0], x - column(row, "x")[0]) <= _FOOTPRINT * size
        is_own = abs(z[..., None] - column(self.lines, "z")[products.lines]).argmin(-1) == at
        return to_runs(near & is_own, box.start)


def _outline_spectrum(noise: OpticalNoise, read: ReadBox, box: Box, runs: np.ndarray) -> np.ndarray:
    paint(
        runs * np.array([0, 1, 1, 1], "int32"),
        np.ones(len(runs), "int32"),
        (0, *box.start[1:]),
        flat := np.zeros((1, *box.shape[1:]), "int32"),
    )
    outline, parts = flat[0] > 0, []
    for slab in box.pieces((_SLAB_PLANES, *box.shape[1:])):
        block, inverse = read(slab)
        for star in stars_in(noise, slab):
            star.subtract(block, slab.start)
        valid = inverse[:, outline] > 0
        variance = 1 / np.where(valid, inverse[:, outline], np.inf).astype(float) ** 2
        sums = [(block[:, outline] * valid).sum(1, dtype=float), np.sqrt(variance.sum(1))]
        parts.append(np.where(valid.any(1), sums, np.nan))
    flux, error = np.concatenate(parts, axis=1)
    return np.array(
        [flux, error * noise.excess * np.sqrt(noise.variance_of_sum(1.0 * outline, (1, 2)) / outline.sum())]
    )

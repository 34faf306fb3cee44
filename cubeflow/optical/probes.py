"""The emission lines that are added to an optical cube, and how they appear in its tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.core.seeing import Seeing
from cubeflow.core.sky_positions import column
from cubeflow.detection.pairing import REACH_ANGSTROM, REACH_ARCSEC, pair
from cubeflow.detection.probes import Depth, Light, Probes, Ranges, Sources, log_uniform
from cubeflow.optical.measure.depth import line_depth
from cubeflow.optical.noise.model import Sampling
from cubeflow.optical.simulate.bodies import draw_bodies
from cubeflow.optical.simulate.field import line_table
from cubeflow.optical.simulate.spectrograph import PIVOT, Spectrograph
from cubeflow.optical.simulate.voxels import Scene

_KINDS = ("line", "lya", "oii")
_LINE_LIMIT = 45  # a 5σ line's flux, over a voxel's noise × Å a plane × the seeing in pixels
_LARGEST_ARCSEC = 5


class Lines(Probes):
    """Emission lines of sources without continuum."""

    flux_unit = LINE_FLUX

    @staticmethod
    def light_of(geometry: Geometry, sources: Sources, seed: int, population: Any) -> tuple[Light, Table]:
        scene = _scene(geometry, geometry.seeing, sources, seed)
        return partial(_scene_light, scene, _plane_scale(geometry)), line_table(scene, geometry)

    @staticmethod
    def check(geometry: Geometry, ranges: Ranges, population: Any) -> None:
        _plane_scale(geometry)
        if population not in (None, *_KINDS):
            raise CubeflowError(f"population must be one of {', '.join(_KINDS)} for an optical cube")
        ranges.check(_LARGEST_ARCSEC)

    def __init__(
        self, run: Any, places: np.ndarray, ranges: Ranges, population: Any, rng: np.random.Generator
    ) -> None:
        geometry, noise, count, (fluxes, widths, sizes) = (
            Geometry.of(run.cube),
            run.noise,
            len(places),
            ranges,
        )
        kind, self.scale, seeing = population or "line", _plane_scale(geometry), noise.moffat(places[:, 0])[0]
        if kind == "line":
            widths, sizes = widths or (150, 500), sizes or (0.03, 0.5)
        limit = (
            _LINE_LIMIT * np.median(noise.sigma * abs(noise.sampling.step) / self.scale) * np.median(seeing)
        )
        given = dict(zip("zyx", places.T, strict=True))
        given["flux"] = log_uniform(fluxes or (0.3 * limit, 6 * limit), count, rng)
        given["magnitude"] = np.full(count, np.inf)
        if sizes:
            given["size"] = log_uniform(sizes, count, rng)
        if widths:
            own = (
                log_uniform(widths, count, rng) ** 2
                - noise.sampling.at(noise.sampling.lsf_kms, places[:, 0]) ** 2
            )
            given["dispersion"] = np.sqrt(np.maximum(own, 0)) / FWHM
        sources = [dict(zip(given, row, strict=True), kind=kind) for row in zip(*given.values(), strict=True)]
        self.scene = _scene(geometry, noise.seeing, sources, int(rng.integers(2**32)))
        main = [
            min(lines, key=lambda line: abs(line.z - z))
            for lines, z in zip(self.scene.lines, places[:, 0], strict=True)
        ]
        self.scene.lines = [[line] for line in main]  # a galaxy's other lines would be found for it
        planes = np.array([self.scene.fwhm(at, line) for at, line in enumerate(main)])
        self.truth = Table({axis: given[axis] for axis in "xyz"})
        self.truth["wavelength"] = geometry.wavelength(places[:, 0]) * u.AA
        self.truth["flux"] = given["flux"] * LINE_FLUX
        self.truth["width"] = planes * abs(geometry.channel_kms(places[:, 0])) * u.km / u.s
        self.truth["size"] = [body.size for body in self.scene.bodies] * u.arcsec
        pixel, step = noise.sampling.pixel, self.scene.spectrograph.step
        self.reach_channels = np.maximum(planes, REACH_ANGSTROM / step)
        self.reach_pixels = np.full(count, REACH_ARCSEC / pixel)
        # Lines on one line of sight would be taken for one object's, and would guide each other.
        across = (
            seeing
            + 2 * np.array([max(body.size, body.halo * body.halo_size) for body in self.scene.bodies]) / pixel
        )
        self.extent = np.c_[np.full(count, len(run.cube)), across, across]

    def light(self, rows: np.ndarray) -> Light:
        return partial(_scene_light, self.scene.only(rows), self.scale)

    @staticmethod
    def depth(run: Any) -> Depth:
        return line_depth(Geometry.of(run.cube), run.noise)

    @staticmethod
    def detections(run: Any) -> Table:
        table = run.lines["x", "y", "z", "reliability", "flux"]
        table["width"] = C_KMS * run.lines["fwhm"].data / run.lines["wavelength"].data
        table["size"] = np.ma.masked_all(len(table))
        return table

    @staticmethod
    def taken(run: Any, cut: float, places: np.ndarray) -> np.ndarray:
        lines, sampling = run.lines[run.lines["reliability"] >= cut], run.noise.sampling
        along = np.fmax(column(lines, "fwhm"), REACH_ANGSTROM) / np.median(abs(sampling.step))
        centres = np.column_stack([column(lines, axis) for axis in "zyx"])
        return pair(places, centres, np.array(REACH_ARCSEC / sampling.pixel), along)[1]


def _plane_scale(geometry: Geometry) -> np.ndarray:
    """The cube's value in each plane for 10⁻²⁰ erg/s/cm²/Å in one pixel."""
    scale = 1 / line_flux_scale(geometry, geometry.wavelength(np.arange(geometry.shape[0])))
    if np.isnan(scale).any():
        raise CubeflowError("sources cannot be added unless the unit is a flux density: give --unit")
    return scale


def _scene(geometry: Geometry, seeing: Seeing | None, sources: Sources, seed: int) -> Scene:
    """Sources as a noiseless spectrograph with the cube's grid and seeing would see them."""
    if seeing is None or geometry.arcsec_per_pixel is None:
        raise CubeflowError("sources cannot be added without sky coordinates and the seeing: give --seeing")
    if not 0.8 < Sampling.of(geometry).aspect < 1.25:
        raise CubeflowError("sources can be added only if the pixels are nearly square on the sky")
    first, middle, last = geometry.wavelength(np.array([0, 0.5, 1]) * geometry.shape[0]).tolist()
    step = (last - first) / geometry.shape[0]
    if abs((first + last) / 2 - middle) > 0.1 * abs(step) or step < 0:
        raise CubeflowError("sources can be added only if wavelengths rise in even steps")
    band = np.linspace(first, last)
    slope, at_pivot = np.polyfit(band / PIVOT - 1, seeing.fwhm(band), 1).tolist()
    spectrograph = Spectrograph(
        pixel=float(np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel)))),
        start=first,
        step=step,
        vacuum=geometry.spectral_type == "WAVE",
        seeing=at_pivot,
        seeing_slope=slope / at_pivot,
        beta=float(seeing.beta(middle)),
        lsf=float(np.median(Sampling.of(geometry).lsf)),
        rms=0,
        blanks=False,
    )
    return Scene(
        geometry.shape, seed, spectrograph, draw_bodies(sources, geometry.shape, spectrograph, seed, True)
    )


def _scene_light(scene: Scene, scale: np.ndarray, box: Box) -> Iterator[tuple[Box, np.ndarray]]:
    """With the first two arguments given, a `Light`."""
    light = scene.signal(box)
    light *= scale[box.slices[0], None, None].astype("float32")
    yield box, light

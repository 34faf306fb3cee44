"""A lazy, seeded HI cube of rotating discs in correlated noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.table import Table

from cubeflow.kernels.filters import FWHM, correlate, gaussian_taps
from cubeflow.model.cube import new_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import SURFACE_DENSITY, flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.model.header import header_text
from cubeflow.model.quantities import C_KMS, HI_HZ
from cubeflow.simulate.disc import DISPERSION_KMS, Disc, mean_density
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Voxels
from cubeflow.tiles.plan import check_tile, plan_tile
from cubeflow.tiles.sources import Chunks, Source

_RANDOM_CELL = (16, 64, 64)  # each has a random stream of its own, seeded by its position
_UNITS = {"flux": u.Jy * u.Hz, "hi_size": u.arcsec, "rotation": u.km / u.s, "inclination": u.deg, "pa": u.deg}


def simulate_cube(
    shape: Sequence[int] = (256, 128, 128),
    sources: int | Sequence[Mapping[str, float]] = 8,
    *,
    seed: int = 0,
    flux_range: tuple[float, float] = (30.0, 600.0),
    rms: float = 30e-6,
    beam: float = 7.0,
    pixel: float = 2.8,
    frequency: float = 1100e6,
    channel: float = 30e3,
    quiet_core: float = 0.5,
    hanning: bool = False,
    tile: Sequence[int] | None = None,
) -> tuple[xr.DataArray, Table]:
    """Simulate an HI cube, lazily. Any part of it is the same whichever way it is read.

    Parameters
    ----------
    shape : (z, y, x)
    sources : int or list of dict
        How many galaxies to draw, or each one's values for any of `x y z` (pixels), `flux` (Jy Hz),
        `hi_size` (arcsec), `rotation` (km/s), `inclination` and `pa` (degrees). The rest are drawn.
    seed : int
    flux_range : (float, float)
        In Jy Hz; counts fall as flux^-1.5.
    rms : float
        In Jy/beam.
    beam, pixel : float
        In arcsec.
    frequency, channel : float
        The first channel's frequency and the step, in Hz.
    quiet_core : float
        From 0 to 1: how far the noise amplitude drops on large scales, as a dense array core makes it.
    hanning : bool
        Correlate the noise along the spectrum.
    tile : (z, y, x), optional

    Returns
    -------
    cube : xarray.DataArray
    truth : astropy.table.Table
        The columns above, with `ra dec freq` and `w20`.
    """
    shape = check_tile(shape)
    header = fits.Header(
        {"NAXIS": 3, "BUNIT": "Jy/beam", "RESTFRQ": HI_HZ, "RADESYS": "ICRS", "SPECSYS": "BARYCENT"}
    )
    header.update(BMAJ=beam / 3600, BMIN=beam / 3600, BPA=0.0, ORIGIN="cubeflow simulation")
    axes = (
        ("RA---SIN", "deg", 150.0, -pixel / 3600, shape[2] // 2 + 1),
        ("DEC--SIN", "deg", -25.0, pixel / 3600, shape[1] // 2 + 1),
        ("FREQ", "Hz", frequency, channel, 1),
    )
    for n, values in enumerate(axes, 1):
        header.update(
            {
                f"{key}{n}": v
                for key, v in zip(("CTYPE", "CUNIT", "CRVAL", "CDELT", "CRPIX"), values, strict=True)
            }
        )
    text = header_text(header)
    geometry = Geometry.of(new_cube(np.broadcast_to(np.float32(0), shape), text))
    truth = _draw(geometry, sources, flux_range, np.random.default_rng(seed))
    rows, columns = _noise_filter(beam / pixel, quiet_core)
    discs = _discs(geometry, truth, beam, pixel)
    truth["w20"] = abs(geometry.channel_kms(truth["z"])) * [disc.width(0.2) for disc in discs] * u.km / u.s
    source = _Sky(shape, seed, rms * rows, columns, hanning, discs)
    tile = plan_tile(shape, bytes_per_voxel=48) if tile is None else check_tile(tile)
    return new_cube(Voxels(source).lazy("simulate", tile), text), truth


def _draw(
    geometry: Geometry, sources: Any, flux_range: tuple[float, float], rng: np.random.Generator
) -> Table:
    given = [{}] * sources if isinstance(sources, int) else list(sources)
    if unknown := {key for source in given for key in source} - {"x", "y", "z", *_UNITS}:
        raise CubeflowError(f"sources take x, y, z, {', '.join(_UNITS)}, not {sorted(unknown)}")
    truth, count = Table(), len(given)

    def fill(name: str, drawn: np.ndarray) -> np.ndarray:
        values = np.array(
            [source.get(name, value) for source, value in zip(given, drawn, strict=True)], float
        )
        truth[name] = values * _UNITS.get(name, 1)
        return values

    x, y, z = (
        fill(name, rng.uniform(0.08, 0.92, count) * size)
        for name, size in zip("xyz", geometry.shape[::-1], strict=True)
    )
    flux = fill("flux", rng.uniform(flux_range[1] ** -1.5, flux_range[0] ** -1.5, count) ** (-1 / 1.5))
    redshift = np.maximum(1 / geometry.frequency_ratio(z) - 1, 1e-3)
    area = SURFACE_DENSITY * (1 + redshift) ** 4 * flux / mean_density()
    fill("hi_size", 2 * np.sqrt(area / np.pi) * 10 ** rng.normal(0, 0.06, count))
    distance = C_KMS / 67 * redshift * (1 + 0.72 * redshift)  # luminosity distance in Mpc, to second order
    mass = 49.8 * distance**2 * flux
    fill("rotation", 145 * (mass / 10**9.5) ** 0.22 * 10 ** rng.normal(0, 0.12, count))
    fill("inclination", np.degrees(np.arccos(rng.uniform(0.1, 1, count))))
    fill("pa", rng.uniform(0, 360, count))
    truth["ra"], truth["dec"] = geometry.wcs.celestial.wcs_pix2world(x, y, 0) * u.deg
    truth["freq"] = geometry.frequency(z) * u.Hz
    return truth


def _discs(geometry: Geometry, truth: Table, beam: float, pixel: float) -> list[Disc]:
    per_voxel = np.interp(truth["z"], np.arange(geometry.shape[0]), u.Quantity(flux_scale(geometry)).value)
    return [
        Disc(
            (row["z"], row["y"], row["x"]),
            row["flux"] / scale,
            row["hi_size"] / 2 / pixel,
            row["rotation"] / step,
            DISPERSION_KMS / abs(step),
            np.radians(row["inclination"]),
            np.radians(row["pa"]),
            beam / pixel,
        )
        for row, scale, step in zip(truth, per_voxel, geometry.channel_kms(truth["z"]), strict=True)
    ]


def _noise_filter(beam: float, quiet_core: float) -> tuple[np.ndarray, np.ndarray]:
    """Separable terms that give white noise unit variance and the beam's own correlation, less a core."""
    narrow, wide = (gaussian_taps(factor * beam / FWHM / np.sqrt(2), 3.5) for factor in (1, 3))
    columns = np.array([np.pad(narrow, (len(wide) - len(narrow)) // 2), wide])
    rows = columns * [[1], [-quiet_core]]
    return rows / np.linalg.norm(rows.T @ columns), columns


@dataclass(eq=False)
class _Sky(Source):
    shape: Triple
    seed: int
    rows: np.ndarray
    columns: np.ndarray
    hanning: bool
    discs: list[Disc]

    def __post_init__(self) -> None:
        self.corners = np.array([disc.box for disc in self.discs]).reshape(-1, 2, 3)

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self._noise(box) if self.rows.any() else np.zeros(box.shape, self.dtype)
        for at in np.flatnonzero(((self.corners[:, 0] < box.stop) & (self.corners[:, 1] > box.start)).all(1)):
            disc = self.discs[at]
            part = disc.box.clip(box)
            block[part.within(box)] += disc.render()[part.within(disc.box)]
        return block

    def _noise(self, box: Box) -> np.ndarray:
        wider = box.grow((self.hanning, *[self.rows.shape[1] // 2] * 2))
        white = np.empty(wider.shape, self.dtype)
        for index, cell in wider.cells(_RANDOM_CELL):
            rng = np.random.default_rng([self.seed, *(i % 2**32 for i in index)])
            part = cell.clip(wider)
            white[part.within(wider)] = rng.standard_normal(_RANDOM_CELL, self.dtype)[part.within(cell)]
        if self.hanning:
            white[1:-1] = (white[:-2] + 2 * white[1:-1] + white[2:]) / np.float32(np.sqrt(6))
        return np.ascontiguousarray(correlate(white, self.rows, self.columns, out=white)[box.within(wider)])

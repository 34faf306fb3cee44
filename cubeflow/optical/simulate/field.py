"""A lazy, seeded optical cube of stars and galaxies, as an integral-field spectrograph sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, Literal

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.cube import DIMS, VARIANCE, new_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.geometry import Geometry
from cubeflow.core.header.cards import header_text
from cubeflow.core.numerics.paint import add_products
from cubeflow.engine.graph import Voxels
from cubeflow.engine.tiling import check_tile, plan_tile
from cubeflow.optical.simulate.bodies import MOST_BODIES, Body, deep_field, draw_bodies
from cubeflow.optical.simulate.body_spectra import Line
from cubeflow.optical.simulate.spectrograph import Spectrograph
from cubeflow.optical.simulate.voxels import Scene, Variance

_SQUARED = "10**-40 Angstrom-2 cm-4 erg2 s-2"
_LINES = {"source": int, "kind": str, "redshift": float, "name": str}
_LINES |= dict.fromkeys(("x", "y", "z", "wavelength", "flux", "fwhm", "snr"), float)
_UNITS = {
    "flux": LINE_FLUX,
    "wavelength": u.AA,
    "fwhm": u.AA,
    "magnitude": u.mag,
    "pa": u.deg,
    "temperature": u.K,
}
_UNITS |= {"size": u.arcsec, "halo_size": u.arcsec, "rotation": u.km / u.s, "dispersion": u.km / u.s}


def simulate_field(
    shape: Sequence[int] = (3681, 100, 100),
    sources: int | Literal["sky"] | Sequence[Mapping[str, Any]] = "sky",
    *,
    seed: int = 0,
    densities: Mapping[str, float] | None = None,
    spectrograph: Spectrograph | None = None,
    tile: Sequence[int] | None = None,
    **changes: Any,
) -> tuple[xr.DataArray, Table]:
    """Simulate an optical cube, lazily. Any part of it is the same whichever way it is read.

    Parameters
    ----------
    shape : (z, y, x)
    sources : "sky", int or list of dict
        "sky" draws a deep field. Otherwise, how many plain lines to draw, or each object's values for any
        attributes of `Body`; the rest are drawn. The main line's `z` or `wavelength` can replace `redshift`.
    seed : int
    densities : dict, optional
        For "sky": objects per arcmin² of any kind, such as ``{"star": 40}``.
    spectrograph : Spectrograph, optional
    tile : (z, y, x), optional
    **changes
        Attributes of the `Spectrograph` to replace, such as ``seeing=0.9, stripes=0``.

    Returns
    -------
    cube : xarray.DataArray
        With the coordinate `variance`, unless `rms` is zero.
    truth : astropy.table.Table
        A row for each emission line whose centre has data: `source kind redshift name x y z wavelength
        flux fwhm snr ra dec`. `field_objects(truth)` lists the objects.
    """
    shape = check_tile(shape, "shape")
    if unknown := set(changes) - set(Spectrograph.names()):
        names = ", ".join(Spectrograph.names())
        raise CubeflowError(f"a spectrograph has no {sorted(unknown)}; it has {names}")
    spectrograph = replace(spectrograph or Spectrograph(), **changes)
    text, deep = header_text(spectrograph.header(shape)), isinstance(sources, str)
    if isinstance(sources, str):
        sources = deep_field(shape, spectrograph, densities or {}, np.random.default_rng(seed))
    elif isinstance(sources, int):
        if not 0 <= sources <= MOST_BODIES:
            raise CubeflowError(f"sources must be from 0 to {MOST_BODIES:,}, not {sources}")
        sources = [{}] * sources
    scene = Scene(shape, seed, spectrograph, draw_bodies(sources, shape, spectrograph, seed, not deep))
    tile = plan_tile(shape, bytes_per_voxel=32) if tile is None else check_tile(tile)
    cube = new_cube(Voxels(scene).lazy("simulate", tile), text)
    if spectrograph.rms:
        cube = cube.assign_coords(
            {VARIANCE: (DIMS, Voxels(Variance(scene)).lazy("variance", tile), {"units": _SQUARED})}
        )
    return cube, line_table(scene, Geometry.of(cube))


def field_objects(truth: Table) -> Table:
    """The stars and galaxies of a simulated field, with or without lines: `id` and a `Body`'s attributes.

    Parameters
    ----------
    truth : astropy.table.Table
        From `simulate_field`.

    Returns
    -------
    astropy.table.Table
        A row for each object, whose `id` is the `source` of its lines.
    """
    columns = truth.meta["objects"]
    return Table(columns, units={name: _UNITS[name] for name in columns if name in _UNITS})


def line_table(scene: Scene, geometry: Geometry) -> Table:
    """The truth of a scene. Without noise, `snr` is infinite."""
    rows, spectrograph = [], scene.spectrograph
    for at, body in enumerate(scene.bodies):
        for line in scene.lines[at]:
            centre = Box.of(voxel := np.round([line.z, body.y, body.x]), voxel + 1)
            if (
                centre.clip(Box.whole(scene.shape)).size
                and not scene.blank(centre, np.zeros((1, 1, 1))).any()
            ):
                fwhm = scene.fwhm(at, line) * spectrograph.step
                place = (body.x, body.y, line.z, spectrograph.wavelength(line.z))
                rows.append(
                    (
                        at + 1,
                        body.kind,
                        body.redshift,
                        line.name,
                        *place,
                        line.flux,
                        fwhm,
                        _snr(scene, at, line),
                    )
                )
    truth = Table(rows=rows or None, names=list(_LINES), dtype=list(_LINES.values()))
    for name in _LINES:
        truth[name].unit = _UNITS.get(name)
    truth["ra"], truth["dec"] = geometry.wcs.celestial.wcs_pix2world(truth["x"], truth["y"], 0) * u.deg
    objects = {"id": list(range(1, len(scene.bodies) + 1))}
    for field in fields(Body):
        objects[field.name] = np.array([getattr(body, field.name) for body in scene.bodies]).tolist()
    truth.meta.update(objects=objects, pixel=spectrograph.pixel, seeing=spectrograph.seeing)
    return truth


def _snr(scene: Scene, at: int, line: Line) -> float:
    """√(sᵀ C⁻¹ s), for the line's own light s and the covariance C of the noise."""
    body, spectrograph, reach = scene.bodies[at], scene.spectrograph, int(scene.reach[at, 0])
    if not spectrograph.rms:
        return np.inf
    extent = (
        2.5 * spectrograph.fwhm(line.z) + 3 * max(body.size, body.halo_size * body.halo) / spectrograph.pixel
    )
    start = np.array([line.start, *scene.centres[at]])
    box = Box.of(start, start + np.array([line.profiles.shape[1], 1, 1])).grow(
        (0, *[min(round(extent), reach)] * 2)
    )
    box = box.clip(Box.whole(scene.shape))
    light = np.zeros(box.shape, "float32")
    add_products(light, tuple(start - (0, reach, reach) - box.start), line.profiles, scene.gas(at, line))
    signal = scene.signal(box) if spectrograph.photon_noise else light
    weighted = solved = np.nan_to_num(scene.blank(box, light / np.sqrt(scene.variance(box, signal))))
    for size in box.shape:
        solved = np.tensordot(solved, _inverse_correlation(size, spectrograph.correlation), (0, 0))
    return float(np.sqrt((weighted * solved).sum()))


@lru_cache(maxsize=128)
def _inverse_correlation(size: int, correlation: float) -> np.ndarray:
    return np.linalg.inv(np.eye(size) + correlation * (np.eye(size, k=1) + np.eye(size, k=-1)))

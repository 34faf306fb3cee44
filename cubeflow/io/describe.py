"""What was read from a header, and what was assumed."""

import os
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.cube import VARIANCE
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX, flux_scale, line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import INFRARED
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location


def describe(cube: Any, **overrides: Any) -> str:
    """Summarise a cube's axes, beam and units, with each assumption and its override.

    Takes the arguments of `open_cube`. The line `unusable` says why a search would refuse the header.

    Parameters
    ----------
    cube : path, URL or cube
        Anything that `open_cube` takes.
    **overrides
        As for `open_cube`.

    Returns
    -------
    str
        What `cubeflow info` prints.
    """
    opened = open_cube(cube, **overrides)
    try:
        with np.errstate(all="ignore"):  # an unusable header is described too
            return "\n".join(f"{name:<16}{value}" for name, value in _lines(opened))
    except CubeflowError as error:
        raise error.about(Location(cube) if isinstance(cube, str | os.PathLike) else None) from None


def _lines(cube: xr.DataArray) -> list[tuple[str, Any]]:
    geometry = Geometry.of(cube)
    try:
        geometry.check()
        faults = []
    except CubeflowError as error:
        faults = [("unusable", str(error))]
    channels, rows, columns = cube.shape
    return [
        (
            "shape",
            f"{columns} x {rows} pixels, {channels} channels ({cube.size * 4 / 1e6:,.1f} MB as float32)",
        ),
        ("sky", _sky(geometry)),
        ("spectral", _spectral(geometry)),
        ("unit", geometry.unit or f"unknown ({cube.attrs.get('units') or 'no BUNIT'})"),
        *(_optical(geometry, cube) if geometry.is_optical else _radio(geometry)),
        *(("assumed", note) for note in geometry.notes),
        *(("unknown", gap) for gap in geometry.gaps),
        *faults,
    ]


def _radio(geometry: Geometry) -> list[tuple[str, Any]]:
    scale = flux_scale(geometry)
    return [
        ("rest frequency", f"{geometry.rest_hz / 1e6:.6f} MHz" if geometry.rest_hz else "unknown"),
        ("beam", _beam(geometry)),
        ("flux unit", "none" if scale is None else scale.unit),
    ]


def _optical(geometry: Geometry, cube: xr.DataArray) -> list[tuple[str, Any]]:
    ends, instrument = geometry.wavelength([0, geometry.shape[0] - 1]), geometry.instrument
    psf, lsf = (
        "unknown: a star will give it, or --seeing",
        "unknown: the planes' spacing will give it, or --lsf",
    )
    if geometry.seeing is not None:
        (first, last), beta = geometry.seeing.fwhm(ends), geometry.seeing.beta(ends.mean())
        psf = f"Moffat of {first:.2f} to {last:.2f} arcsec, beta {beta:.1f} (FSF cards or --seeing set it)"
    if geometry.lsf is not None:
        first, last = ends / geometry.lsf.at(ends)
        lsf = f"resolving power {first:.0f} to {last:.0f} (--lsf overrides)"
    return [
        ("instrument", instrument.name or "unknown"),
        ("wavelengths", "in air" if geometry.spectral_type == "AWAV" else "in vacuum"),
        ("variance", "given" if VARIANCE in cube.coords else "none: the data will give the noise"),
        ("PSF" if instrument.is_in_space else "seeing", psf),
        ("line spread", lsf),
        ("flux unit", LINE_FLUX if np.isfinite(line_flux_scale(geometry, ends)).all() else "none"),
    ]


def _sky(geometry: Geometry) -> str:
    if geometry.arcsec_per_pixel is None:
        return "pixels only"
    wcs = geometry.wcs.celestial
    lon, lat = wcs.wcs_pix2world((geometry.shape[2] - 1) / 2, (geometry.shape[1] - 1) / 2, 0)
    width, height = np.hypot(*geometry.arcsec_per_pixel)
    frame = f" {geometry.sky_frame}" if wcs.wcs.lngtyp == "RA" else ""
    return (
        f"{', '.join(wcs.wcs.ctype)}{frame}, centre {lon % 360:.5f} {lat:+.5f} deg, "
        f"pixels {width:.4g} x {height:.4g} arcsec"
    )


def _spectral(geometry: Geometry) -> str:
    if not geometry.spectral_type:
        return "channels only"
    wcs = geometry.wcs.wcs
    ends = u.Quantity(geometry.spectral([0, geometry.shape[0] - 1]), wcs.cunit[2])
    ends = next((ends.to(unit) for unit in (u.MHz, u.km / u.s, u.AA) if ends.unit.is_equivalent(unit)), ends)
    if ends.unit == u.AA and ends.value.min() >= INFRARED:
        ends = ends.to(u.um)
    return (
        f"{wcs.ctype[2]} ({wcs.specsys or 'frame not given'}), {ends[0].value:.7g} to {ends[1]:.7g}, "
        f"channels of {abs(geometry.channel_kms((geometry.shape[0] - 1) / 2)):.4g} km/s"
    )


def _beam(geometry: Geometry) -> str:
    if geometry.beams is None:
        return "unknown"
    major, minor, angle = np.median(geometry.beams, axis=0)
    (low, _, _), (high, _, _) = geometry.beams.min(axis=0), geometry.beams.max(axis=0)
    varies = f", major axis from {low:.4g} to {high:.4g} by channel" if high > low else ""
    return f"{major:.4g} x {minor:.4g} arcsec at {angle:.1f} deg{varies}"

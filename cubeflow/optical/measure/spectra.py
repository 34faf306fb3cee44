"""The spectra of sources in an optical cube."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import Product, check_noise, cleaned
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.deblend import overlaps, unmix
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.psf.moffat import galaxy_profile
from cubeflow.optical.psf.stamps import draw, weighted_spectra

_CELL = (960, 128, 128)
_SITE = np.dtype(
    [("centre", float, 2), ("size", float), ("radius", float), ("reach", float, 2), ("planes", float, 2)]
)
_REACH = 1.4  # of a source's FWHM
_WIDEST = 6  # seeing discs
FWHM_PER_RADIUS = 1.45  # of a galaxy, as it adds to the seeing in quadrature


def extract_spectra(
    cube: Any, noise: OpticalNoise, positions: Any, *, continuum: bool = False, deblend: bool = False
) -> xr.Dataset:
    """The spectra of sources, weighted by their profile at each wavelength and by the inverse variance.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
    positions : table or dict
        With `x` and `y` in 0-based pixels, and optionally `size`: the FWHM in pixels, seeing included.
        Without it, sources are points. An oblong pixel counts as a square of its area.
    continuum : bool
        Keep the continuum. Sky residuals are always removed.
    deblend : bool
        Fit overlapping sources together, so that none holds another's light. Their errors rise. Places
        within 0.4 seeing discs count as one source. A column of `planes`, as (first, last), limits this
        to sources whose ranges overlap.

    Returns
    -------
    xarray.Dataset
        `flux` of the whole source and its `error`, by `source` and `z`, in the cube's unit; NaN where
        blank. The error allows for correlation on the sky, and for the roughness of a bright continuum.
    """
    cube = as_cube(cube)
    check_noise(cube, noise)
    return spectra_of(cube, noise, Scatter.of(noise), positions, "sky pair" if continuum else "pair", deblend)


def spectra_of(
    cube: xr.DataArray,
    noise: OpticalNoise,
    scatter: Scatter,
    positions: Any,
    product: Product = "pair",
    deblend: bool = False,
) -> xr.Dataset:
    """`extract_spectra`, for a caller that has the `scatter`."""
    voxels, filters, sites = cleaned(cube, noise, product), scatter.filters, sites_of(noise, positions)
    pixel = np.minimum(sites["centre"].round().astype(int), np.subtract(cube.shape[1:], 1)).clip(0)
    cell = [even(n, most) for n, most in zip(cube.shape, _CELL, strict=True)]
    patches = np.unique(pixel // cell[1:], axis=0, return_inverse=True)[1]
    jobs = [
        (box, rows)
        for rows in np.split(np.argsort(patches, kind="stable"), np.cumsum(np.bincount(patches))[:-1])
        if len(rows)
        for box in _around(sites[rows], cube.shape).split((cell[0], *cube.shape[1:]))
    ]
    moffats = np.transpose(noise.moffat((filters.starts[:-1] + filters.starts[1:]) // 2))
    extract = partial(_extract, noise.sampling, filters.starts, moffats, float(np.median(noise.sigma)))
    spectra = np.empty((2, len(sites), cube.shape[0]), "float32")
    parts = voxels.map("spectra", extract, [box for box, _ in jobs], [sites[rows] for _, rows in jobs])
    for (box, rows), part in zip(jobs, parts, strict=True):
        spectra[:, rows, box.slices[0]] = part
    for run, moffat in enumerate(moffats if deblend and len(sites) > 1 else ()):
        unmix(spectra[..., slice(*filters.starts[run : run + 2])], overlaps(noise, sites, *moffat))
    planes = np.arange(cube.shape[0])
    fwhm, stepped = noise.moffat(planes)[0], np.repeat(moffats[:, 0], np.diff(filters.starts))
    for spectrum, (row, column), own in zip(spectra.swapaxes(0, 1), pixel, sites["size"], strict=True):
        # A run of planes shares one image, and the flux that it gives goes as 1 / the true width.
        spectrum *= np.sqrt((own**2 - filters.fwhm**2 + fwhm**2) / (own**2 - filters.fwhm**2 + stepped**2))
        index = filters.nearest_size(own)
        spectrum[1] *= sky_scatter(noise, scatter, index, planes, row, column)
    variables = {
        name: (("source", "z"), v, cube.attrs) for name, v in zip(("flux", "error"), spectra, strict=True)
    }
    return xr.Dataset(
        variables, {"z": cube.z.values, "wavelength": ("z", noise.sampling.wavelength, {"units": "Angstrom"})}
    )


def sites_of(noise: OpticalNoise, positions: Any) -> np.ndarray:
    """Check `positions`, and give each its profile and the `reach` of its stamp. Pairs are (y, x)."""
    if not {"x", "y"} <= set(positions.keys()):
        raise CubeflowError("positions need x and y, in pixels: cube.cubeflow.wcs converts sky coordinates")
    centres, (planes, *field) = np.c_[positions["y"], positions["x"]].astype(float), noise.shape
    if not (abs(2 * centres + 1 - field) <= field).all():
        raise CubeflowError(f"positions must lie in the field, of {field[1]} x {field[0]} pixels")
    sites, seeing = np.empty(len(centres), _SITE), float(noise.moffat(planes // 2)[0])
    size = np.asarray(positions["size"], float) if "size" in positions.keys() else seeing  # noqa: SIM118
    sites["centre"], sites["size"] = centres, np.clip(np.nan_to_num(size), seeing, _WIDEST * seeing)
    sites["radius"] = half_light_radius(sites["size"], seeing)
    sites["reach"] = np.ceil(_REACH * sites["size"][:, None] / noise.stretch)
    sites["planes"] = positions["planes"] if "planes" in positions.keys() else (0, planes)  # noqa: SIM118
    return sites


def half_light_radius(size: Any, seeing: Any) -> Any:
    """Of a galaxy that the seeing widens to a FWHM of `size`."""
    return np.sqrt(np.maximum(size**2 - seeing**2, 0)) / FWHM_PER_RADIUS


def sky_scatter(noise: OpticalNoise, scatter: Scatter, size: int, z: Any, y: int, x: int) -> np.ndarray:
    """The noise of a source's flux in a plane, over what independent voxels of the stated variance give."""
    edges = scatter.coverage[size, y, x]
    return scatter.correlated[size] * noise.excess[z] * scatter.local(z, y, x, size=size) / edges


def _around(sites: np.ndarray, shape: tuple[int, ...]) -> Box:
    centres = sites["centre"].round()
    low, high = (centres - sites["reach"]).min(0), (centres + sites["reach"]).max(0) + 1
    return Box.of((0, *low), (shape[0], *high)).clip(Box.whole(shape))


def _extract(
    sampling: Sampling,
    starts: np.ndarray,
    moffats: np.ndarray,
    unit: float,
    read: ReadBox,
    box: Box,
    sites: np.ndarray,
) -> np.ndarray:
    block, inverse = read(box)
    sums, edges = np.empty((2, len(sites), len(block))), np.clip(starts - box.start[0], 0, len(block))
    corners = np.maximum(sites["centre"].round() - sites["reach"], box.start[1:]).astype(int)
    shapes = np.minimum(sites["centre"].round() + sites["reach"] + 1, box.stop[1:]).astype(int) - corners
    stamps = np.column_stack([corners - box.start[1:], shapes])
    for run in np.flatnonzero(np.diff(edges)):
        planes, (fwhm, beta) = slice(*edges[run : run + 2]), moffats[run]
        images = [
            draw(
                *galaxy_profile(fwhm, beta, radius), sampling.sides, sampling.spots, y, x, rows, columns
            ).ravel()
            for radius, (y, x), (rows, columns) in zip(
                sites["radius"], sites["centre"] - corners, shapes, strict=True
            )
        ]
        shares = (unit * np.concatenate(images)).astype("float32")
        sums[:, :, planes] = weighted_spectra(block[planes], inverse[planes], stamps, shares)
    weight = np.where(sums[1] > 0, sums[1], np.nan)
    return unit * np.array([sums[0] / weight, weight**-0.5])

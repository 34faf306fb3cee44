"""The spectra of sources in an optical cube."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import as_cube
from cubeflow.optical.cleaning.clean import check_noise, cleaned
from cubeflow.optical.cleaning.reader import Product
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.deblend import Overlaps, overlaps, unmix
from cubeflow.optical.measure.sites import FWHM_PER_RADIUS, Sites
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.psf.stamps import weighted_spectra

__all__ = ["FWHM_PER_RADIUS", "extract_spectra", "sky_scatter", "spectra_of"]
_CELL = (960, 160, 320)  # long rows are the quickest to read and to clean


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
        within about a quarter of their FWHM count as one source. A column of `planes`, as (first, last),
        limits this to sources whose ranges overlap.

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
    only: int | None = None,
) -> xr.Dataset:
    """`extract_spectra`, for a caller that has the `scatter`. `only` the first so many sources are wanted."""
    sites = Sites.of(noise, positions)
    blends = overlaps(noise, sites) if deblend else Overlaps.none(len(sites))
    return joint_spectra(cube, noise, scatter, sites, blends, product, only)


def joint_spectra(
    cube: xr.DataArray,
    noise: OpticalNoise,
    scatter: Scatter,
    sites: Sites,
    blends: Overlaps,
    product: Product,
    only: int | None = None,
) -> xr.Dataset:
    """`spectra_of`, for a caller that knows the `blends`."""
    voxels, filters, same = cleaned(cube, noise, product, in_slabs=True), scatter.filters, blends.same[:only]
    pixel = np.minimum(sites.centre[:only].round().astype(int), np.subtract(cube.shape[1:], 1)).clip(0)
    cell = [even(n, most) for n, most in zip(cube.shape, _CELL, strict=True)]
    patches = np.unique(pixel // cell[1:], axis=0, return_inverse=True)[1]
    groups = np.split(np.argsort(patches, kind="stable"), np.cumsum(np.bincount(patches))[:-1])
    tasks = [(rows, _Patch.of(sites, blends, rows)) for rows in groups if len(rows)]
    jobs = [
        (box, rows, patch)
        for rows, patch in tasks
        for box in patch.box(cube.shape[0]).split((cell[0], *cube.shape[1:]))
    ]
    moffats = np.transpose(noise.moffat((filters.starts[:-1] + filters.starts[1:]) // 2))
    extract = partial(_extract, noise.sampling, filters.starts, moffats, noise.unit)
    spectra = np.empty((2, len(same), cube.shape[0]), "float32")
    parts = voxels.map("spectra", extract, [job[0] for job in jobs], [job[2] for job in jobs])
    for (box, rows, _), part in zip(jobs, parts, strict=True):
        spectra[:, rows, box.slices[0]] = part
    planes = np.arange(cube.shape[0])
    fwhm, stepped = noise.moffat(planes)[0], np.repeat(moffats[:, 0], np.diff(filters.starts))
    for spectrum, (row, column), own in zip(spectra.swapaxes(0, 1), pixel, sites.size[:only], strict=True):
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


def sky_scatter(noise: OpticalNoise, scatter: Scatter, size: int, z: Any, y: int, x: int) -> np.ndarray:
    """The noise of a source's flux in a plane, over what independent voxels of the stated variance give."""
    edges = scatter.coverage[size, y, x]
    return scatter.correlated[size] * noise.excess[z] * scatter.local(z, y, x, size=size) / edges


class _Patch(NamedTuple):
    """The sources of one task, with their neighbours."""

    sites: Sites
    groups: list[list[int]]  # each wanted source, and then those that it is fitted with
    pairs: list[tuple[int, int]]  # the second lights up the stamp of the first

    @classmethod
    def of(cls, sites: Sites, blends: Overlaps, rows: np.ndarray) -> "_Patch":
        groups = [[at, *blends.shares[at]] for at in blends.same[rows].tolist()]
        index = {row: at for at, row in enumerate(sorted({row for group in groups for row in group}))}
        pairs = [(index[i], index[j]) for i in index for j in blends.shares[i] if j in index]
        return cls(sites.take(np.array(list(index))), [[index[k] for k in group] for group in groups], pairs)

    def box(self, planes: int) -> Box:
        return Box.of((0, *self.sites.stamp[:, 0].min(0)), (planes, *self.sites.stamp[:, 1].max(0)))

    def images(self, sampling: Sampling, fwhm: float, beta: float) -> list[np.ndarray]:
        """Each source p in its stamp, and then √(pᵢ pⱼ) for each pair. A source is drawn once."""
        stamps, wide = self.sites.stamp, self.sites.stamp.copy()
        for i, j in self.pairs:
            wide[j] = np.minimum(wide[j, 0], stamps[i, 0]), np.maximum(wide[j, 1], stamps[i, 1])
        drawn = [self.sites.image(at, sampling, fwhm, beta, stamp) for at, stamp in enumerate(wide)]

        def within(i: int, j: int) -> np.ndarray:
            return drawn[j][*map(slice, *(stamps[i] - wide[j, 0]))]

        own = [within(at, at) for at in range(len(stamps))]
        return own + [np.sqrt(own[i] * within(i, j)) for i, j in self.pairs]


def _extract(
    sampling: Sampling,
    starts: np.ndarray,
    moffats: np.ndarray,
    unit: float,
    read: Any,
    box: Box,
    patch: _Patch,
) -> np.ndarray:
    count = len(patch.sites)
    corners, stops = patch.sites.stamp[[*range(count), *(i for i, _ in patch.pairs)]].swapaxes(0, 1)
    stamps, parts = np.column_stack([corners - box.start[1:], stops - corners]), []

    @lru_cache(maxsize=1)
    def shares(run: int) -> np.ndarray:
        images = patch.images(sampling, *moffats[run])
        return (unit * np.concatenate([image.ravel() for image in images])).astype("float32")

    for slab in read(box):
        edges = np.clip(starts - slab.box.start[0], 0, len(slab.values))
        for run in np.flatnonzero(np.diff(edges)):
            planes = slice(*edges[run : run + 2])
            parts.append(weighted_spectra(slab.values[planes], slab.inverse[planes], stamps, shares(run)))
    sums = np.concatenate(parts, axis=2)
    crossed = dict(zip(patch.pairs, sums[1, count:], strict=True))
    return unit * np.stack([unmix(group, sums, crossed) for group in patch.groups], 1)

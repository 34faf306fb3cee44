"""The spectra of sources in an optical cube."""

from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import as_cube
from cubeflow.optical.cleaning.clean import check_noise, cleaned
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.deblend import Overlaps, overlaps
from cubeflow.optical.measure.patches import Patch, extract_patches
from cubeflow.optical.measure.sites import FWHM_PER_RADIUS, Sites
from cubeflow.optical.noise.model import OpticalNoise

__all__ = ["FWHM_PER_RADIUS", "Extraction", "extract_spectra", "sky_scatter", "spectra_of"]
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
    return spectra_of(cube, noise, Extraction.of(noise, Scatter.of(noise), positions, continuum, deblend))[0]


class Extraction(NamedTuple):
    """The spectra that are wanted of some sources."""

    scatter: Scatter
    sites: Sites
    blends: Overlaps
    has_continuum: bool
    only: int | None = None  # the first so many sites are wanted; the others are only fitted with them

    @classmethod
    def of(
        cls,
        noise: OpticalNoise,
        scatter: Scatter,
        positions: Any,
        continuum: bool = False,
        deblend: bool = False,
    ) -> "Extraction":
        """From the arguments of `extract_spectra`."""
        sites = Sites.of(noise, positions)
        return cls(
            scatter, sites, overlaps(noise, sites) if deblend else Overlaps.none(len(sites)), continuum
        )

    def patch(self, rows: list[int]) -> Patch:
        """What a task needs to extract these rows."""
        return Patch.of(self.sites, self.blends, rows, self.has_continuum)

    def pixels(self, noise: OpticalNoise) -> np.ndarray:
        """The (y, x) in which each wanted source is centred."""
        return self.sites.centre[: self.only].round().astype(int).clip(0, np.subtract(noise.shape[1:], 1))


def spectra_of(cube: xr.DataArray, noise: OpticalNoise, *wanted: Extraction) -> list[xr.Dataset]:
    """`extract_spectra` for each extraction, all in one pass. Those that keep the continuum come last."""
    cell, filters = (
        [even(n, most) for n, most in zip(cube.shape, _CELL, strict=True)],
        wanted[0].scatter.filters,
    )
    cells = defaultdict[tuple[int, ...], dict[int, list[int]]](dict)  # the rows of each extraction in a cell
    for index, each in enumerate(wanted):
        for row, key in enumerate((each.pixels(noise) // cell[1:]).tolist()):
            cells[tuple(key)].setdefault(index, []).append(row)
    jobs = []
    for _, rows in sorted(cells.items()):
        patches = [wanted[index].patch(own) for index, own in rows.items()]
        stamps = np.concatenate([patch.sites.stamp for patch in patches])
        box = Box.of((0, *stamps[:, 0].min(0)), (cube.shape[0], *stamps[:, 1].max(0)))
        jobs += [(part, rows, patches) for part in box.split((cell[0], *cube.shape[1:]))]
    moffats = np.transpose(noise.moffat((filters.starts[:-1] + filters.starts[1:]) // 2))
    extract = partial(extract_patches, noise.sampling, filters.starts, moffats, noise.unit)
    voxels = cleaned(cube, noise, "sky pair" if wanted[0].has_continuum else "pair", in_slabs=True)
    results = voxels.map("spectra", extract, [job[0] for job in jobs], [job[2] for job in jobs])
    spectra = [np.empty((2, len(each.pixels(noise)), cube.shape[0]), "float32") for each in wanted]
    for (box, rows, _), parts in zip(jobs, results, strict=True):
        for (index, own), part in zip(rows.items(), parts, strict=True):
            spectra[index][:, own, box.slices[0]] = part
    return [_dataset(cube, noise, *pair, moffats) for pair in zip(wanted, spectra, strict=True)]


def _dataset(
    cube: xr.DataArray, noise: OpticalNoise, wanted: Extraction, spectra: np.ndarray, moffats: np.ndarray
) -> xr.Dataset:
    scatter, filters, planes = wanted.scatter, wanted.scatter.filters, np.arange(cube.shape[0])
    fwhm, stepped = noise.moffat(planes)[0], np.repeat(moffats[:, 0], np.diff(filters.starts))
    for spectrum, (row, column), own in zip(
        spectra.swapaxes(0, 1), wanted.pixels(noise), wanted.sites.size, strict=False
    ):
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

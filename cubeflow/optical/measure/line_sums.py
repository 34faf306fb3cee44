"""Line fluxes of an optical cube at given places or in given masks, whether or not anything is there."""

from functools import partial

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.flux import line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import bounds, paint
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.moments import Sums, image_moments
from cubeflow.detection.stacking import Spectrum
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.spectra import extract_spectra, sky_scatter
from cubeflow.optical.noise.model import OpticalNoise

_BATCH_VALUES = 2**24  # of the whole spectra that are held at once
_SLAB_VOXELS = 2**21


def plane_fluxes(geometry: Geometry, noise: OpticalNoise) -> np.ndarray | None:
    """The line flux of a voxel of value 1 in each plane, or None if that cannot be known."""
    scale = line_flux_scale(geometry, noise.sampling.wavelength) * abs(noise.sampling.step)
    return scale if np.isfinite(scale).all() else None


def spectral_lags(noise: OpticalNoise) -> np.ndarray:
    """As `Noise.spectral_correlation`."""
    return np.append(noise.correlation[0], 0)


def profile_spectra(
    cube: xr.DataArray, noise: OpticalNoise, places: np.ndarray, size: np.ndarray, reach: np.ndarray
) -> tuple[list[Spectrum], np.ndarray]:
    """Deblended spectra within `reach` planes of each (z, y, x), in line flux if that is known; and flags."""
    scale = plane_fluxes(Geometry.of(cube), noise)
    scale, batch = np.ones(len(cube)) if scale is None else scale, _BATCH_VALUES // len(cube)
    spectra, order = {}, np.argsort(places.T[1], kind="stable")  # neighbours share a batch
    for rows in (order[first : first + batch] for first in range(0, len(places), batch)):
        z, y, x = places[rows].T
        ends = np.clip([np.ceil(z - reach[rows]), np.floor(z + reach[rows]) + 1], 0, len(cube)).astype(int)
        listed = {"x": x, "y": y, "size": size[rows], "planes": ends.T}
        whole = extract_spectra(cube, noise, listed, deblend=True)
        for row, *pair, start, stop in zip(rows, whole.flux.values, whole.error.values, *ends, strict=True):
            spectra[row] = Spectrum(start, *((each * scale)[start:stop].copy() for each in pair))
    inward = np.minimum(places[:, 1:], np.subtract(cube.shape[1:], 1) - places[:, 1:]) + 0.5
    return [spectra[row] for row in sorted(spectra)], Flag.SKY_EDGE * (
        (inward * noise.sampling.sides).min(1) < size
    )


def sum_line_masks(cube: xr.DataArray, masks: Masks, noise: OpticalNoise) -> Table:
    """Each mask's `x y z flux flux_err flag n_voxels`, in line flux if that is known."""
    scale = plane_fluxes(Geometry.of(cube), noise)
    boxes = [Box.of(*corners) for corners in bounds(masks.runs, masks.source)] if len(masks) else []
    scatter, items = Scatter.of(noise), []
    for at, box in enumerate(boxes):
        _, y, x = np.add(*box) // 2
        excess = (
            sky_scatter(noise, scatter, 0, np.arange(box.start[0], box.stop[0]), y, x) / scatter.correlated[0]
        )
        items.append((masks.runs[masks.span(at)], np.nan_to_num(excess, nan=1)))
    rows, columns = (np.r_[lags[:0:-1], lags] for lags in noise.correlation[1:])
    correlations = np.outer(rows, columns), spectral_lags(noise)
    measure = partial(_sum, *correlations, np.ones(len(cube)) if scale is None else scale, noise.unit)
    results = cleaned(cube, noise, "pair").map("measure", measure, boxes, items)
    names = [*"xyz", "flux", "flux_err", "flag", "n_voxels"]
    table = Table(rows=results or None, names=names, dtype=[float] * 5 + [int] * 2)
    touches = np.array([np.equal(box.start, 0) | np.equal(box.stop, cube.shape) for box in boxes]).reshape(
        -1, 3
    )
    table["flag"] += (Flag.BAND_EDGE * touches[:, 0] + Flag.SKY_EDGE * touches[:, 1:].any(1)).astype(int)
    return table


def _sum(
    sky: np.ndarray, lags: np.ndarray, scale: np.ndarray, typical: float, read: ReadBox, box: Box, item: tuple
) -> tuple[float, ...]:
    (runs, excess), slabs = item, []
    for slab in box.pieces((max(_SLAB_VOXELS // (box.shape[1] * box.shape[2]), 1), *box.shape[1:])):
        (values, inverse), mask = read(slab), np.zeros(slab.shape, "int32")
        paint(runs, np.ones(len(runs), "int32"), slab.start, mask)
        sigma = 1 / np.where(inverse > 0, inverse * typical, np.nan)
        slabs.append(Sums.of(values / typical, sigma, mask > 0, sky))
    sums, scale = Sums.join(slabs), typical * scale[box.slices[0]]
    error = np.sqrt(
        window_variance(np.sqrt(sums.variance) * excess * scale, lags, np.array(0), np.array(len(scale)))
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        z = sums.spectrum @ np.arange(len(scale)) / sums.spectrum.sum()
        centre = np.r_[z, image_moments(sums.image[None])[0][0]]
    # Noise can throw a faint source's centroid out of its own mask.
    middle = (np.array(box.shape) - 1) / 2
    centre = np.where((abs(centre - middle) <= middle + 0.5) & (sums.spectrum.sum() > 0), centre, middle)
    flux = (sums.spectrum @ scale, error) if error else (np.nan, np.nan)
    return *(centre + box.start)[::-1], *flux, Flag.BLANKS * bool(sums.blanks), sums.voxels

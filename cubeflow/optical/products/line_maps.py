"""A line's maps of surface brightness, velocity and dispersion, and its radial profile."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import FWHM
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.line_profiles import Form
from cubeflow.optical.resolved.cutout import Cutout, cutout_voxels
from cubeflow.optical.resolved.line_sums import doublet_variance, moments_of
from cubeflow.optical.tuning import RESOLVED

_VELOCITIES = ("moment1", "moment1_err", "moment2", "moment2_err")


class MappedLine(NamedTuple):
    """What to map."""

    plane: float  # of zero velocity
    form: Form
    runs: np.ndarray  # of its mask
    others: np.ndarray  # the runs of the source's other lines
    centre: tuple[float, float]  # (y, x) of the profile
    is_resolved: bool  # otherwise its maps are not smoothed, since all its spaxels share their light
    brightness: float  # the surface brightness of a voxel of value 1


def line_maps(
    cube: xr.DataArray, noise: OpticalNoise, boxes: list[Box], lines: list[MappedLine]
) -> list[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]:
    """For each line, its maps on the pixels of its box, and the columns of its radial profile."""
    boxes = [box.planes(0, noise.shape[0]) for box in boxes]
    return cutout_voxels(cube, noise).map("maps", partial(_map, noise), boxes, lines) if boxes else []


def _map(noise: OpticalNoise, read: ReadBox, box: Box, job: MappedLine) -> tuple[dict, dict]:
    depth = abs(job.runs[:, 0] - job.plane).max(initial=0) * abs(
        noise.sampling.at(noise.sampling.kms, job.plane)
    )
    line = Cutout.read(read, noise, box, job.plane, depth + RESOLVED.baseline_kms)
    mask = line.mask_of(job.runs)
    window = _continued(mask)
    line = line.levelled(~ndimage.maximum_filter1d(window | _continued(line.mask_of(job.others)), 3, axis=0))
    image, variance = line.image(window)
    image, error = (job.brightness * noise.unit * each for each in (image, np.sqrt(variance)))
    inside = mask.any(0) & (variance > 0)
    maps = {"moment0": image, "moment0_err": error} | _velocity_maps(line, window, job.form, job.is_resolved)
    maps = {name: np.where(inside, each, np.nan).astype("float32") for name, each in maps.items()}
    return maps, _radial_profile(line, image, error, job.centre)


def _continued(mask: np.ndarray) -> np.ndarray:
    """A spaxel outside a mask takes the planes of the nearest one inside."""
    if not mask.any():
        return mask
    return mask[:, *ndimage.distance_transform_edt(~mask.any(0), return_distances=False, return_indices=True)]


def _velocity_maps(line: Cutout, window: np.ndarray, form: Form, is_resolved: bool) -> dict[str, np.ndarray]:
    """Each spaxel is smoothed on the sky by as little as gives its line a velocity."""
    maps = {name: np.full(window.shape[1:], np.nan) for name in (*_VELOCITIES, "smoothing")}
    planes, sampling = window.any((1, 2)), line.noise.sampling

    def moments(size: float) -> dict[str, np.ndarray]:
        values, sigma = line.values.copy(), line.sigma.copy()
        if size:
            values[planes], sigma[planes] = line.smoothed(values[planes], sigma[planes] ** 2, size)
        return moments_of(line, values, sigma, window)

    for size, least in RESOLVED.map_scales if is_resolved else [(0, RESOLVED.line_snr)]:
        found = moments(size) | {"smoothing": np.array(size * line.seeing * sampling.pixel)}
        # Smoothing pulls a spaxel toward its brighter neighbours. Smoothing more shows by about how much.
        wider = moments(np.sqrt(2) * size) if size else found
        for name in ("moment1", "moment2"):
            found[f"{name}_err"] = np.hypot(found[f"{name}_err"], np.nan_to_num(wider[name] - found[name]))
        is_new = np.isnan(maps["moment1"]) & (found["snr"] > least)
        maps = {name: np.where(is_new, found[name], each) for name, each in maps.items()}
    instrumental = (sampling.at(sampling.lsf_kms, line.plane) / FWHM) ** 2 + doublet_variance(form)
    low, high = (
        np.sqrt(np.maximum((maps["moment2"] + k * maps["moment2_err"]) ** 2 - instrumental, 0))
        for k in (0, 1)
    )
    return maps | {"dispersion": low, "dispersion_err": np.maximum(high - low, maps["moment2_err"])}


def _radial_profile(line: Cutout, image: np.ndarray, error: np.ndarray, centre: tuple[float, float]) -> dict:
    """The mean in rings, inside the mask and out. They are half a seeing disc wide, and wider further out."""
    noise, (y, x), valid = line.noise, np.ogrid[line.box.slices[1:]], error > 0
    radius = np.sqrt(noise.sampling.squared_distances(y - centre[0], x - centre[1]).mean(0))
    rings = np.where(valid, np.arcsinh(radius / max(line.seeing, 2) / 2.5) * 5, -1).astype(int)
    rows = [
        (
            radius[ring].mean(),
            image[ring].mean(),
            np.sqrt(noise.variance_of_sum(error * ring, (1, 2))) / ring.sum(),
            ring.sum(),
        )
        for ring in (rings == number for number in np.unique(rings[valid]))
    ]
    radii, means, errors, pixels = np.reshape(rows, (-1, 4)).T
    columns = {
        "radius": radii * noise.sampling.pixel,
        "surface_brightness": means,
        "surface_brightness_err": errors,
    }
    return columns | {"area": pixels * noise.sampling.pixel**2}

"""Sample the objects of the white-light image."""

from typing import Any

import numpy as np
from scipy import spatial

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.optical.matched.continuum_sources import find_continuum_sources
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.sampled import Sampled, axes_in_pixels
from cubeflow.optical.selfi.sampler.group_fit import Model
from cubeflow.optical.selfi.sampler.groups import SKY
from cubeflow.optical.selfi.seeds import read_sources, seed_rows
from cubeflow.optical.selfi.tasks import sample_groups
from cubeflow.transforms.clipped_planes import clipped_planes

_OUTSIDE = 100  # the weight, in pixels, of the prior that a cutout has the field's background and noise
_LIGHT = 3.7  # σ: the paper's threshold


def sample_continuum(cube: Any, noise: OpticalNoise, *, axes: Any = None, sources: Any = None) -> Sampled:
    """Fit the stars and galaxies of an optical cube's white-light image with Sérsic ellipses.

    Chains start at the peaks of `find_continuum_sources`. This reads no voxels.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
    axes : (least, greatest), default (0.04, 1.5)
        The limits of the half-light semi-axes in arcsec, before the seeing. By default the least is at
        most 0.2 pixels.
    sources : table or path, optional
        Further places to start from: `ra dec` or `x y`. Rows with a `wavelength` or a plane `z` count
        only if their `white` or `continuum` is true.

    Returns
    -------
    Sampled
        The objects, and the chains that found them.
    """
    peaks, image = find_continuum_sources(cube, noise), white_light(noise)
    fwhm, beta = map(float, noise.moffat(noise.shape[0] // 2))
    area, correlation = np.isfinite(image[0]).sum(), (2 * noise.correlation[1:].sum(1) - 1).prod()
    model = Model(
        "white",
        fwhm,
        beta,
        axes_in_pixels(axes, noise),
        _OUTSIDE,
        (len(peaks) + 1) / area,
        correlation,
        aspect=noise.sampling.aspect,
    )
    listed = read_sources(sources, Geometry.of(cube))
    listed = listed[listed["white"]]
    found = np.column_stack([np.zeros(len(peaks)), np.round(peaks["y"]), np.round(peaks["x"]), peaks["snr"]])
    found[:, SKY] = found[:, SKY].clip(0, np.subtract(noise.shape[1:], 1))
    seeds = seed_rows(found, np.column_stack([np.zeros(len(listed)), listed["y"], listed["x"]]), model.widths)
    fits = sample_groups(Voxels.of(image), _read_snr, "white light", seeds, lambda _: model)
    result = Sampled.of(fits, "white", noise)
    objects = result.objects
    # A white-light image has flaws that the likelihood does not know, and the peaks' reliability does.
    nearest = spatial.KDTree(found[:, SKY]).query(
        np.transpose([objects["y"], objects["x"]]), distance_upper_bound=2 * fwhm
    )[1]
    objects["reliability"] = np.minimum(objects["probability"], np.append(peaks["reliability"], 1)[nearest])
    objects["xy_err"] = np.hypot(objects["x_err"], objects["y_err"]) / np.sqrt(2)
    return result


def white_light(noise: OpticalNoise) -> np.ndarray:
    """The whitened white-light image in units of its noise, and that noise."""
    white, error = noise.white, noise.white_error
    level, scatter = np.nan_to_num(clipped_planes((white / error)[None], 3)[:2, 0])
    return np.array([white / error - level, error]) / np.array([max(scatter, 1), 1])[:, None, None]


def bright_spaxels(noise: OpticalNoise) -> np.ndarray:
    """Where the white-light image shows a continuum, whose absorption lines are no noise."""
    return white_light(noise)[0] > _LIGHT


def _read_snr(read: ReadBox, box: Box) -> tuple[np.ndarray, np.ndarray]:
    snr, sigma = read(box)
    return snr[None], sigma[None]

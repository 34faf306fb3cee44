"""Sample the line emitters of a cube."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table, vstack

from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.optical.cleaning.clean import check_noise, normalize
from cubeflow.optical.cleaning.cutouts import Cutouts
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.extremes import PEAK
from cubeflow.optical.selfi.max_test import MaxTest
from cubeflow.optical.selfi.nebulae import join_nebulae
from cubeflow.optical.selfi.rate import pixels_of, rate_lines, rate_peaks
from cubeflow.optical.selfi.sampled import Sampled, axes_in_pixels
from cubeflow.optical.selfi.sampler.group_fit import SECURE, SHARE_SECURE, Model
from cubeflow.optical.selfi.sampler.groups import SKY, SNR
from cubeflow.optical.selfi.seeds import read_sources, seed_rows
from cubeflow.optical.selfi.tasks import sample_groups
from cubeflow.transforms.whiten import measure_planes, whiten

_VOXELS_A_LINE = 1e6  # in a deep field; a prior on the density of lines, with the weight of one line


def sample_lines(
    cube: Any,
    noise: OpticalNoise,
    test: MaxTest,
    *,
    posterior: str = "lines",
    white: Sampled | None = None,
    axes: Any = None,
    sources: Any = None,
) -> Sampled:
    """Sample the emitters of an optical cube, wherever the max-test proposes one.

    Under "lines", bright stars are subtracted first.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
    test : MaxTest
        Of the filtered cube.
    posterior : {"lines", "paper"}
        With "lines", an object carries one line and pays for existing. With "paper" it has a free spectrum.
    white : Sampled, optional
        From `sample_continuum`. The paper's posterior holds these objects fixed.
    axes : (least, greatest), optional
        As for `sample_continuum`.
    sources : table or path, optional
        Further places to start from: `ra dec` or `x y`, with a `wavelength` or a plane `z`.

    Returns
    -------
    Sampled
        The objects, and the chains that found them.
    """
    cube = as_cube(cube)
    check_noise(cube, noise)
    if posterior not in ("lines", "paper"):
        raise CubeflowError(f"posterior must be 'lines' or 'paper', not {posterior!r}")
    if not isinstance(test, MaxTest) or test.cube.shape != cube.shape:
        raise CubeflowError(f"test must come from max_test, on a cube of shape {cube.shape}")
    listed = read_sources(sources, Geometry.of(cube))
    listed = np.column_stack([listed[axis] for axis in ("channel", "y", "x")])[np.isfinite(listed["channel"])]
    peaks = np.column_stack([test.peaks[name] for name in ("z", "y", "x", "snr")])
    peaks = peaks[(peaks[:, SNR] > 0) | ~test.exclude[*peaks[:, SKY].astype(int).T]]
    model = Model(
        posterior,
        0,
        0,
        axes_in_pixels(axes, noise),
        np.isfinite(noise.field).sum(),
        aspect=noise.sampling.aspect,
    )
    if posterior == "paper":
        result = _paper(cube, noise, test, _at(model, noise, noise.shape[0] // 2), white, listed)
        rate_peaks(result.objects, peaks[peaks[:, SNR] < 0, SNR], max(test.threshold, 3), noise)
        return result
    noise = without_stars(cube, noise)
    middle = _at(model, noise, noise.shape[0] // 2)
    scatter = replace(Scatter.of(noise, [1.0]), blank=noise.patchiness[None])
    secure = max((peaks[:, SNR] > SECURE).sum() - (peaks[:, SNR] < -SECURE).sum(), 0)
    model = replace(model, intensity=(secure + 1) / (SHARE_SECURE * noise.searched_voxels + _VOXELS_A_LINE))
    read_snr = partial(_read_snr, scatter, noise.excess)
    seeds = seed_rows(peaks, listed, middle.widths)
    fits = sample_groups(Cutouts.of(cube, noise), read_snr, "sampler", seeds, partial(_at, model, noise))
    result = Sampled.of(fits, posterior, noise)
    rate_lines(result.objects, fits, test.exclude, model.intensity, noise)
    return join_nebulae(result, test.maximum, middle)


def _at(model: Model, noise: OpticalNoise, z: float) -> Model:
    sampling, (fwhm, beta) = noise.sampling, noise.moffat(z)
    kms, lsf = (float(sampling.at(each, z)) for each in (sampling.kms, sampling.lsf_kms))
    model = replace(model, fwhm=float(fwhm), beta=float(beta), lsf=lsf / abs(kms), kms=kms)
    # Filtering by a Gaussian of this FWHM leaves the noise at each lag with this share of its correlation.
    lags = np.arange(noise.correlation.shape[1])
    shares = 0.25 ** ((lags / (1.1 * model.widths[:, None])) ** 2)
    return replace(model, correlation=float((2 * (noise.correlation * shares).sum(1) - 1).prod()))


def _read_snr(scatter: Scatter, excess: np.ndarray, read: ReadBox, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The noise allows for sky residuals and for a bright continuum's roughness."""
    block, inverse = read(box)
    inverse[inverse == 0] = np.nan
    inverse /= excess[box.slices[0], None, None].astype("float32")
    scatter.divide(inverse, box)
    return block * inverse, 1 / inverse


def _paper(
    cube: xr.DataArray,
    noise: OpticalNoise,
    test: MaxTest,
    model: Model,
    white: Sampled | None,
    listed: np.ndarray,
) -> Sampled:
    """An object's line is the greatest value of the filtered spectrum at its centre."""
    snr, classes = normalize(cube, noise), test.proposition
    voxels = Voxels.of(whiten(snr, planes=measure_planes(snr)).data)
    y, x = np.nonzero(classes == PEAK)
    seeds = seed_rows(np.column_stack([0 * x, y, x, test.maximum[y, x]]), listed * [0, 1, 1], model.widths)
    frozen = None if white is None else white.objects[white.objects["reliability"] >= 0.5].as_array()
    fits = sample_groups(
        voxels, _read_whitened, "sampler", seeds, lambda _: model, frozen=frozen, proposition=classes > 0
    )
    result = Sampled.of(fits, "paper", noise)
    objects = result.objects
    if frozen is not None:
        hosts = Table(frozen)[objects.colnames]
        hosts["group"] = -1
        objects = vstack([objects, hosts])
    pixel = pixels_of(objects, noise)
    objects["z"], objects["snr"] = np.nan_to_num([test.argmax[*pixel], test.maximum[*pixel]])
    return replace(result, objects=objects[(objects["group"] >= 0) | (classes[*pixel] > 0)])


def _read_whitened(read: ReadBox, box: Box) -> tuple[np.ndarray, np.ndarray]:
    return read(box), np.ones(1)

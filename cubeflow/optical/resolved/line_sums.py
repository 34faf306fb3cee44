"""What a mask gives of a line: its flux, its centre, its width and its knots."""

import numpy as np
from scipy import ndimage, spatial

from cubeflow.core.catalog import Flag
from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.moment_sums import add_voxels, empty_sums, moment_maps
from cubeflow.optical.redshift.line_profiles import Form
from cubeflow.optical.resolved.cutout import Cutout
from cubeflow.optical.tuning import RESOLVED


def moments_of(
    line: Cutout, values: np.ndarray, sigma: np.ndarray, mask: np.ndarray
) -> dict[str, np.ndarray]:
    """`moment_maps` of voxels on a cutout's planes. Moment 0 is a sum of voxels."""
    sums, ones = empty_sums(mask.shape[1:]), np.ones(len(mask))
    sigma = sigma * np.sqrt(line.noise.correlated_planes)
    add_voxels(sums, values.astype(float), sigma, mask, mask, np.array([line.velocity.ravel(), ones, ones]))
    return moment_maps(sums)


def doublet_variance(form: Form) -> float:
    """What the distance between a doublet's members adds to the variance of its velocity."""
    return form[0] ** 2 * form[1] * (1 - form[1])


def sum_line(
    line: Cutout, mask: np.ndarray, baseline_share: float, excess: float, form: Form
) -> dict[str, float]:
    """A row of the table of lines, before `in_units`. Its centre and width are NaN if noise hides them.

    `baseline_share` is the baseline's variance over the mask's own, and `excess` how much more than its
    errors the source's spectrum scatters.
    """
    noise, sampling, unit = line.noise, line.noise.sampling, line.noise.unit
    spectrum = (line.values * mask).sum((1, 2), keepdims=True, dtype=float)
    sigma = excess * np.sqrt(noise.variance_of_sum(line.sigma * mask, (1, 2)))[:, None, None]
    found = {name: each.item() for name, each in moments_of(line, spectrum, sigma, sigma > 0).items()}
    flux, error = found["moment0"], found["moment0_err"] * np.sqrt(1 + baseline_share)
    step, lsf = (float(sampling.at(each, line.plane)) for each in (sampling.kms, sampling.lsf_kms))
    row = {"z": line.plane + found["moment1"] / step, "z_err": found["moment1_err"] / line.kms}
    width = np.maximum(FWHM**2 * (found["moment2"] ** 2 - doublet_variance(form)), lsf**2) ** 0.5
    spread, to_angstrom = (
        FWHM**2 * found["moment2"] * found["moment2_err"] / width,
        sampling.at(sampling.lsf, line.plane) / lsf,
    )
    row |= {
        "fwhm": width * to_angstrom,
        "fwhm_err": spread * to_angstrom,
        "intrinsic_fwhm": np.sqrt(width**2 - lsf**2),
    }
    row["intrinsic_fwhm_err"] = np.sqrt((width + spread) ** 2 - lsf**2) - row["intrinsic_fwhm"]
    row |= {"voxel_sum": unit * flux, "voxel_sum_err": unit * np.hypot(error, RESOLVED.unseen * flux)}
    outline, (planes, *sky) = mask.any(0), line.box.slices
    # The field ends at the cube's sides, and at spaxels that are blank throughout.
    beyond = ndimage.binary_dilation(np.pad(np.isnan(noise.field), 1, constant_values=True))[1:-1, 1:-1][*sky]
    flag = Flag.SKY_EDGE * bool((outline & beyond).any()) + Flag.BLANKS * bool((line.sigma[mask] == 0).any())
    ends = np.isin(np.arange(planes.start, planes.stop), (0, noise.shape[0] - 1))
    return (
        row
        | {"flag": int(flag), "band_edge": bool(mask[ends].any()), "mask_snr": flux / error}
        | _centroid(line, mask)
    )


def _centroid(line: Cutout, mask: np.ndarray) -> dict[str, float]:
    """Of the light above the noise, which the faint outskirts would only unsettle."""
    image, variance = line.image(mask)
    mean, error = line.smoothed(image, variance, RESOLVED.scales[1][0])
    used, row = mask.any(0) & (mean >= np.minimum(error, mean[mask.any(0)].max())), dict[str, float]()
    total = max(float(image[used].sum()), 1e-30)
    for axis, at, start in zip("yx", np.nonzero(used), line.box.start[1:], strict=True):
        middle = float(np.clip(image[used] @ at / total, at.min(), at.max()))
        row |= {axis: start + middle, f"{axis}_err": np.sqrt(variance[used] @ (at - middle) ** 2) / total}
    return row


def knots_of(line: Cutout, mask: np.ndarray) -> list[dict[str, float]]:
    """The summits of a line's image that stand out. Each has the light that is nearest to it."""
    (image, variance), outline, noise = line.image(mask), mask.any(0), line.noise
    (near, error), (far, _) = (line.smoothed(image, variance, size) for size, _ in RESOLVED.scales[:2])
    is_top = near == ndimage.maximum_filter(near, 2 * np.ceil(line.seeing / noise.stretch).astype(int) + 1)
    is_top &= outline & (near - far > np.maximum(RESOLVED.knot_snr * error, RESOLVED.knot_contrast * near))
    is_top.flat[np.where(outline, near if is_top.any() else far, -np.inf).argmax()] = True
    tops, pixels = np.argwhere(is_top), np.argwhere(outline)
    owners = spatial.KDTree(tops * noise.sampling.sides).query(pixels * noise.sampling.sides)[1]
    flux, spread = (np.bincount(owners, each[outline], len(tops)) for each in (image, variance))
    spread = np.sqrt(spread * noise.variance_of_sum(outline.astype(float), (1, 2)) / outline.sum())
    mean, sigma = line.smoothed(line.values, line.sigma**2, 1)
    found = moments_of(line, *(each[:, None, *tops.T] for each in (mean, sigma, mask)))
    step, unit = float(noise.sampling.at(noise.sampling.kms, line.plane)), noise.unit
    columns = {
        "y": tops[:, 0] + line.box.start[1],
        "x": tops[:, 1] + line.box.start[2],
        "snr": (near / (error + 1e-30))[is_top],
    }
    columns |= {
        "z": line.plane + np.nan_to_num(found["moment1"][0]) / step,
        "z_err": found["moment1_err"][0] / line.kms,
    }
    columns |= {"voxel_sum": unit * flux, "voxel_sum_err": unit * spread}
    return [
        {name: float(each[at]) for name, each in columns.items()} for at in np.argsort(-flux, kind="stable")
    ]

"""Measure the lines of emitters: first along the spectrum, then on the sky."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from scipy import spatial

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.numerics.fitting import fit_shape
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.starless import Star, stars_in
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.line_fit import fit_line, flatness
from cubeflow.optical.measure.sites import FWHM_PER_RADIUS, half_light_radius
from cubeflow.optical.measure.spectra import sky_scatter
from cubeflow.optical.measure.tuning import ON_SKY
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import galaxy_profile
from cubeflow.optical.psf.stamps import draw, line_map
from cubeflow.optical.redshift.classify import SAME_KMS
from cubeflow.optical.redshift.emitters import Emitter


@dataclass(frozen=True)
class _Job:
    emitter: Emitter
    flux: np.ndarray
    weights: np.ndarray
    baseline: np.ndarray | None  # the shape of a host's continuum, which its voxels then keep
    scatter: list[float]  # `sky_scatter` at each line
    rivals: list[np.ndarray]  # for each line, the (y, x) of other emitters' lines in the same planes


def measure_emitters(
    cube: xr.DataArray,
    noise: OpticalNoise,
    scatter: Scatter,
    emitters: list[Emitter],
    spectra: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]],
    refine: bool,
) -> list[list[dict[str, float]]]:
    """For each line of each emitter: `x y z fwhm voxel_sum` with errors, `size` and `flag`."""
    filters, whole, jobs, boxes = scatter.filters, Box.whole(cube.shape), [], []
    sure = [(line.fit.z, e.y, e.x, at) for at, e in enumerate(emitters) for line in e.lines if line.odds > 0]
    sure_z, *sure_sky, owners = np.reshape(sure, (-1, 4)).T
    same = SAME_KMS["galaxy"] / abs(noise.sampling.kms)
    tree = spatial.KDTree(np.transpose(sure_sky))
    for at, (emitter, spectrum) in enumerate(zip(emitters, spectra, strict=True)):
        y, x = np.clip(np.round([emitter.y, emitter.x]).astype(int), 0, np.subtract(cube.shape[1:], 1))
        reach = emitter.size * (2.6 + 0.7 * np.log(max(emitter.lines[0].snr / 10, 1)))
        radii = np.round(reach / noise.stretch).astype(int)
        near = np.array(tree.query_ball_point((y, x), 2 * radii.max()), int)
        near, size = near[owners[near] != at], filters.nearest_size(emitter.size)
        planes = [min(max(round(line.fit.z), 0), cube.shape[0] - 1) for line in emitter.lines]
        rivals = [tree.data[near[abs(sure_z[near] - z) < same[z]]] for z in planes]
        jobs.append(_Job(emitter, *spectrum, list(sky_scatter(noise, scatter, size, planes, y, x)), rivals))
        boxes.append(Box.of((0, y, x), (cube.shape[0], y + 1, x + 1)).grow((0, *radii)).clip(whole))
    measured, measure = dict[int, list](), partial(_measure, noise, refine)
    for on_host in (False, True):
        rows = [at for at, job in enumerate(jobs) if (job.baseline is not None) == on_host]
        voxels = cleaned(cube, noise, "sky pair" if on_host else "pair")
        parts = [boxes[at] for at in rows], [jobs[at] for at in rows]
        measured |= dict(zip(rows, voxels.map("measure", measure, *parts), strict=True))
    return [measured[at] for at in range(len(jobs))]


def edge_flag(y: float, x: float, size: float, noise: OpticalNoise) -> int:
    """SKY_EDGE for a source within its FWHM of the field's edge."""
    inward = np.array([min(y, noise.shape[1] - 1 - y), min(x, noise.shape[2] - 1 - x)]) + 0.5
    return Flag.SKY_EDGE * bool((inward * noise.sampling.sides).min() < size)


def _measure(noise: OpticalNoise, refine: bool, read: ReadBox, box: Box, job: _Job) -> list[dict[str, float]]:
    emitter, rows, unit = job.emitter, list[dict[str, float]](), noise.unit
    lines = [replace(line) for line in emitter.lines + emitter.unlisted]
    for at in range(len(emitter.lines)):
        row, planes, shares, weights = fit_line(noise, job.flux, job.weights, job.baseline, lines, at)
        stamp = Box.of((planes[0], *box.start[1:]), (planes[-1] + 1, *box.stop[1:]))
        block, inverse = _read(noise, read, stamp, job, shares)
        image, variance = line_map(block, inverse, weights / unit, shares * unit)
        variance *= job.scatter[at] ** 2 * row.pop("inflation")
        row |= _on_sky(noise, job, at, image, variance, stamp, rows[0] if rows else None, refine)
        share = np.hypot(row.pop("width_share"), ON_SKY.unseen)
        row["voxel_sum_err"] = np.hypot(row["voxel_sum_err"], row["voxel_sum"] * share)
        core = inverse[shares > 0.3 * shares.max()][:, *row.pop("core")]
        row["flag"] += Flag.BLANKS * bool((core == 0).any())
        rows.append(row)
    return rows


def _other_stars(noise: OpticalNoise, stamp: Box, job: _Job) -> list[Star]:
    """The stars whose features the voxels lose. A host keeps its own."""
    return [
        s
        for s in stars_in(noise, stamp)
        if job.baseline is None or not s.covers(job.emitter.y, job.emitter.x)
    ]


def _read(noise: OpticalNoise, read: ReadBox, stamp: Box, job: _Job, shares: np.ndarray) -> tuple:
    """The voxels around a line, without their continuum, and their inverse errors."""
    block, inverse = read(stamp)
    if job.baseline is not None:
        for star in _other_stars(noise, stamp, job):
            star.subtract(block, stamp.start)
        shape, valid = job.baseline[stamp.slices[0]].astype("float32"), (inverse > 0).astype("float32")
        beside = shape * (shares < 0.1 * shares.max())
        block *= valid
        level = np.tensordot(beside, block, 1) / (np.tensordot(beside * shape, valid, 1) + 1e-30)
        block -= shape[:, None, None] * level * valid
    return block.astype("float32", copy=False), inverse


def _on_sky(
    noise: OpticalNoise,
    job: _Job,
    at: int,
    image: np.ndarray,
    variance: np.ndarray,
    stamp: Box,
    leader: dict | None,
    refine: bool,
) -> dict:
    """Fit a round galaxy to a line's map, and sum the map with weights that follow it."""
    emitter, line = job.emitter, job.emitter.lines[at]
    fwhm, beta = (float(value) for value in noise.moffat(line.fit.z))
    # Under a guessed seeing, the data must say how sharp a source is.
    usual = np.hypot(ON_SKY.usual_radius, np.sqrt(1 - noise.sharpest**2) / FWHM_PER_RADIUS) * fwhm
    fwhm *= noise.sharpest
    sides, spots, widths = noise.sampling.sides, noise.sampling.spots, emitter.size / noise.stretch
    largest = np.log(0.35 * min(noise.shape[1:] * sides) + fwhm)
    y, x = np.indices(image.shape) + np.reshape(stamp.start[1:], (2, 1, 1))
    distance = noise.distance(y - emitter.y, x - emitter.x)
    good = np.isfinite(image) & (variance > 0)
    for rival in job.rivals[at]:
        good &= distance <= np.maximum(noise.distance(y - rival[0], x - rival[1]), 0.3 * fwhm)
    root = np.where(good, np.where(good, variance, 1) ** -0.5, 0)
    data, soft = np.where(good, image, 0), ON_SKY.softening * fwhm
    plane = int(np.clip(line.fit.z, 0, noise.shape[0] - 1))
    stars = [star for star in _other_stars(noise, stamp, job) if star.features[plane]]

    def model(p: np.ndarray) -> np.ndarray:
        radius = max(np.exp(min(p[2], largest)) - soft, 0)
        shape = draw(
            *galaxy_profile(fwhm, beta, radius), sides, spots, *(p[:2] - stamp.start[1:]), *image.shape
        )
        for star in stars:
            shape = star.spared(shape, stamp.start[1:])
        return shape

    if leader is None:
        start = np.array([emitter.y, emitter.x, np.log(half_light_radius(emitter.size, fwhm) + soft + 0.1)])
        means = np.array([*start[:2], np.log(usual + soft)])
        spreads = np.array([*0.5 * widths, ON_SKY.radius_spread])
    else:
        start = means = np.array([leader["y"], leader["x"], leader["log_radius"]])
        spreads = np.array([*0.06 * widths, 0.1])
    # No galaxy follows the model to better than a few per cent, and its brightest knot must not rule the fit.
    shape = model(start)
    eased = root / np.sqrt(1 + (line.snr / 40) ** 2 * abs(shape) / shape.max())
    steps = np.array([*0.3 * widths, 0.4])
    _, p, errors = fit_shape(
        lambda p: (model(p) * eased).ravel(), (data * eased).ravel(), start, (means, spreads), steps
    )
    p[:2] = np.clip(p[:2], -0.5, np.subtract(noise.shape[1:], 0.5))
    p[2] = min(p[2], largest)
    if leader is None and not refine:
        p[:2] = start[:2]

    def aperture(p: np.ndarray) -> np.ndarray:
        shape = model(p)
        weights = root**2 * shape / (1 + flatness(line.snr) * abs(shape) / shape.max())
        return weights / ((weights * shape).sum() + 1e-300)

    weights, beyond = aperture(p), 1 - min((model(p) * good).sum() / 0.85, 1)
    flux, error = (weights * data).sum(), np.sqrt(np.sum(weights[good] ** 2 * variance[good]))
    wider = np.hypot(
        (aperture(p + errors * (0, 0, 1)) * data).sum() - flux, ON_SKY.extrapolated * beyond * flux
    )
    unit = noise.unit
    size = np.hypot(fwhm, FWHM_PER_RADIUS * max(np.exp(min(p[2], largest)) - soft, 0))
    row = {"y": p[0], "x": p[1], "y_err": errors[0], "x_err": errors[1], "log_radius": p[2], "size": size}
    row["voxel_sum"] = flux * unit if good.any() else np.nan
    row |= {"voxel_sum_err": np.hypot(error, wider) * unit, "flag": edge_flag(p[0], p[1], size, noise)}
    return row | {"core": np.nonzero(distance < 0.5 * size)}

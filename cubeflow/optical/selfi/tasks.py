"""Run the sampler on every group of seeds, each as a job of its own."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.optical.cleaning.cutouts import Cutouts
from cubeflow.optical.selfi.sampler.group_fit import Fit, Model, fit_group
from cubeflow.optical.selfi.sampler.groups import PLACE, SNR, Z, group_seeds, reach

ReadSnr = Callable[[ReadBox, Box], tuple[np.ndarray, np.ndarray]]
_MARGIN = 1.8  # widths of data beyond the furthest centre


class _Job(NamedTuple):
    seeds: np.ndarray
    core: np.ndarray
    model: Model
    frozen: np.ndarray | None
    proposition: np.ndarray | None


def sample_groups(
    voxels: Voxels | Cutouts,
    read_snr: ReadSnr,
    label: str,
    seeds: np.ndarray,
    model_at: Callable[[float], Model],
    *,
    frozen: np.ndarray | None = None,
    proposition: np.ndarray | None = None,
) -> list[Fit]:
    """The fit of each group of `seeds`, which are as `fit_group` takes them, in the pixels of the cube.

    `read_snr` gives a box's data over their noise, and that noise. Negative seeds search the negated data.
    """
    whole, boxes, jobs = Box.whole(voxels.shape), [], []
    widths = model_at((voxels.shape[0] - 1) / 2).widths
    for signed in (seeds[seeds[:, SNR] > 0], seeds[seeds[:, SNR] < 0]):
        for members, core in group_seeds(signed[:, PLACE], signed[:, SNR], widths):
            own = signed[members]
            model = model_at(own[:, Z].mean())
            room = np.ceil(np.outer(reach(own[:, SNR]) + _MARGIN, model.widths))
            if model.term == "paper":
                room[:, 0] = voxels.shape[0]
            box = Box.of((own[:, PLACE] - room).min(0), (own[:, PLACE] + room).max(0) + 1).clip(whole)
            near = None if frozen is None else _moved(frozen[_inside(frozen, box, 1)], box, -1)
            boxes.append(box)
            jobs.append(
                _Job(own, core, model, near, None if proposition is None else proposition[box.slices[1:]])
            )
    return voxels.map(label, partial(_fit, read_snr), boxes, jobs)


def _fit(read_snr: ReadSnr, read: ReadBox, box: Box, job: _Job) -> Fit:
    (snr, sigma), sign = read_snr(read, box), np.sign(job.seeds[0, SNR])
    seeds = np.column_stack([job.seeds[:, PLACE] - box.start, abs(job.seeds[:, SNR:])])
    rng = np.random.default_rng(job.seeds[0, PLACE].astype(int).tolist())
    fit = fit_group(np.float32(sign) * snr, sigma, seeds, job.model, rng, job.frozen, job.proposition)
    objects, parts, samples = (_moved(rows, box, 1) for rows in (fit.objects, fit.parts, fit.samples))
    owned = _inside(objects, job.core) & ~_wings(objects, job)
    parts = parts[owned[parts["object"]]]
    parts["object"] = (np.cumsum(owned) - 1)[parts["object"]]
    kept = slice(None if sign > 0 and owned.any() else 0)  # only chains that found something are stored
    trace, samples = fit.trace[kept].copy(), samples[kept].copy()
    return fit._replace(objects=objects[owned], parts=parts, trace=trace, samples=samples, negated=sign < 0)


def _wings(objects: np.ndarray, job: _Job) -> np.ndarray:
    """Wide objects that are nearest to no seed. They model the wing of a neighbour beyond the cutout."""
    places = np.transpose([objects[axis] for axis in "zyx"])
    distances = np.linalg.norm((places[:, None] - job.seeds[:, PLACE]) / job.model.widths, axis=2)
    claimed = (distances <= distances[objects["probability"] > 0.5].min(0, initial=np.inf)).any(1)
    return ~claimed & (objects["major"] > job.model.fwhm) & (job.model.term != "paper")


def _inside(rows: np.ndarray, corners: Box | np.ndarray, first: int = 0) -> np.ndarray:
    places, (low, high) = np.transpose([rows[axis] for axis in "zyx"]), np.asarray(corners)
    return ((places >= low) & (places < high))[:, first:].all(1)


def _moved(rows: np.ndarray, box: Box, sign: int) -> np.ndarray:
    rows = rows.copy()
    for axis, start in zip("zyx", box.start, strict=True):
        rows[axis] += sign * start
    return rows

"""Labelled cutouts, made by the very stages that a search runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from scipy import special
from scipy.spatial import KDTree

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.radio.matched.peaks import find_peaks
from cubeflow.radio.matched.reliability import estimate_reliability
from cubeflow.radio.networks.cutouts import Cutouts, CutoutSampler, unsuitable
from cubeflow.radio.networks.interface import FEATURES, KMS_UNIT
from cubeflow.radio.networks.train.fields import training_fields
from cubeflow.radio.noise.model import Noise

SCALES = np.array([12, 60], "float32")[:, None, None, None]  # pictures are kept as int8
_THRESHOLD = 4.1
_PEAKS_PER_GALAXY = 2  # so that a few large galaxies do not outweigh the rest


class Examples(NamedTuple):
    """One row for each peak. `coarse` and `targets` are only for those that are galaxies."""

    fine: np.ndarray
    features: np.ndarray
    prior: np.ndarray  # the log odds from the peak's strength and template alone
    real: np.ndarray
    coarse: np.ndarray
    targets: np.ndarray  # (n, TARGETS and the position angle in radians)

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        """All the parts as one. The list is emptied on the way, so that memory holds them only once."""
        lengths = [sum(map(len, column)) for column in zip(*parts, strict=True)]
        whole = cls._make(
            np.empty((n, *each.shape[1:]), each.dtype) for n, each in zip(lengths, parts[0], strict=True)
        )
        while parts:
            for at, column in enumerate(parts.pop()):
                lengths[at] -= len(column)
                whole[at][lengths[at] : lengths[at] + len(column)] = column
        return whole


def label_peaks(cube: Any, truth: Table, noise: Noise) -> Examples | None:
    """Search a cube, and label its peaks from a table of `x y z flux hi_size w20 inclination pa`."""
    geometry = Geometry.of(cube)
    if reason := unsuitable(geometry):
        raise CubeflowError(f"the networks cannot be trained on this cube: {reason}")
    peaks = estimate_reliability(find_peaks(cube, noise, threshold=_THRESHOLD))
    peaks = peaks[peaks["reliability"] > 0.02]
    if not len(peaks) or not len(truth):
        return None
    sampler = CutoutSampler.of(geometry, noise)
    real, galaxy, _ = match_peaks(peaks, truth, sampler)
    earlier = Table({"galaxy": galaxy[real]}).to_pandas().groupby("galaxy").cumcount().to_numpy()
    peaks.remove_rows(np.flatnonzero(real)[earlier >= _PEAKS_PER_GALAXY])
    results, order = sampler.apply("examples", cube, noise, peaks, _pack, coarse=True)
    fine, coarse, features, flux_unit = (np.concatenate(column) for column in zip(*results, strict=True))
    peaks = peaks[order]
    real, galaxy, offsets = match_peaks(peaks, truth, sampler)
    z = np.asarray(peaks["z"]).astype(int)
    flux, size, w20, inclination, pa = (
        np.asarray(truth[name])[galaxy] for name in ("flux", "hi_size", "w20", "inclination", "pa")
    )
    receding = np.linalg.inv(sampler.to_sky) @ [np.sin(np.radians(pa)), np.cos(np.radians(pa))]
    targets = np.column_stack(
        [
            np.log(flux / (flux_unit * sampler.flux_scale[z])),
            np.log(size / sampler.beam_arcsec),
            np.log(w20 / KMS_UNIT),
            np.radians(inclination),
            offsets / [KMS_UNIT, 1, 1],
            np.arctan2(receding[1], receding[0]),
        ]
    ).astype("float32")
    prior = np.clip(special.logit(np.asarray(peaks["reliability"])), -30, 30).astype("float32")
    return Examples(fine, features, prior, real, coarse[real], targets[real])


def _pack(cutouts: Cutouts) -> Cutouts:
    fine, coarse = (np.round(pictures * SCALES).astype("int8") for pictures in cutouts[:2])
    return cutouts._replace(fine=fine, coarse=coarse)


def match_peaks(
    peaks: Table, truth: Table, sampler: CutoutSampler
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each peak lies in a galaxy, the likeliest such, and its offset (km/s, beams, beams)."""
    found, true = (np.column_stack([table[axis] for axis in "zyx"]) for table in (peaks, truth))
    step, to_beams = sampler.channel_kms[found[:, 0].astype(int)], np.linalg.inv(sampler.to_pixels)
    scale = np.array([abs(step).mean() / 100, *[np.sqrt(abs(np.linalg.det(to_beams)))] * 2])
    near = KDTree(true * scale).query(found * scale, np.arange(min(len(truth), 6)) + 1)[1]
    offsets = true[near] - found[:, None]
    offsets = np.concatenate([offsets[..., :1] * step[:, None, None], offsets[..., 1:] @ to_beams.T], -1)
    sky = np.hypot(offsets[..., 1], offsets[..., 2]) / np.hypot(
        0.85, 0.55 * np.asarray(truth["hi_size"])[near] / sampler.beam_arcsec
    )
    brightness = np.asarray(truth["flux"] / truth["w20"]) / (
        1 + (np.asarray(truth["hi_size"]) / sampler.beam_arcsec) ** 2 / 3
    )
    inside = (sky < 1) & (abs(offsets[..., 0]) < np.asarray(truth["w20"])[near] / 2 + 15)
    rows, best = np.arange(len(near)), np.argmax(inside * brightness[near], axis=1)
    return inside.any(1), near[rows, best], offsets[rows, best]


def simulated_examples(seed: int, telescope: int) -> Iterator[Examples]:
    """The examples of one random telescope."""
    for cube, truth, noise, is_hi in training_fields(np.random.default_rng([seed, telescope])):
        if (examples := label_peaks(cube, truth, noise)) is not None:
            examples.features[:, FEATURES.index("is_hi") :] *= is_hi
            yield examples


def telescope_examples(seed: int, telescope: int, cache: Path | None) -> Examples:
    """All the examples of one random telescope, from `cache` if they have been made before."""
    if cache is None:
        return Examples.join(list(simulated_examples(seed, telescope)))
    path = cache / f"{__version__}-survey-{seed}-{telescope}.npz"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".partial.npz"), **telescope_examples(seed, telescope, None)._asdict())
        path.with_suffix(".partial.npz").replace(path)
    with np.load(path) as stored:
        return Examples(**stored)

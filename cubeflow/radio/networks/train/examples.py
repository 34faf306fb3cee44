"""Labelled cutouts, made by the very stages that a search runs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from scipy import special
from scipy.spatial import KDTree

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import mass_per_flux
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import HI_HZ
from cubeflow.radio.matched.peaks import find_peaks
from cubeflow.radio.matched.reliability import estimate_reliability
from cubeflow.radio.networks.cutouts import Cutouts, CutoutSampler, unsuitable
from cubeflow.radio.networks.interface import KMS_UNIT
from cubeflow.radio.noise.estimate import measure_radio_noise
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.simulate.hi_cube import simulate_cube
from cubeflow.radio.simulate.instrument import Instrument
from cubeflow.radio.simulate.population import Population, typical_size

SCALES = np.array([12, 60], "float32")[:, None, None, None]  # pictures are kept as int8
_THRESHOLD = 4.1
_PEAKS_PER_GALAXY = 2  # so that a few large galaxies do not outweigh the rest
_LARGEST_BEAMS = 10
_SIDE, _BAND_KMS = 150, 4200
_BEAMS_KMS_PER_GALAXY = 55_000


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
    """The examples of one random telescope, whose fields are far more crowded than the sky."""
    rng = np.random.default_rng([seed, telescope])
    instrument = Instrument.random(rng, 1, finest=4 if rng.random() < 0.1 else 12)
    kms = abs(instrument.channel) / instrument.frequency * 3e5
    shape = (int(min(_BAND_KMS / kms, 400)), _SIDE, _SIDE)
    instrument = replace(instrument, frequency=instrument.frequency - max(instrument.channel, 0) * shape[0])
    empty = simulate_cube(shape, 0, seed=int(rng.integers(2**31)), instrument=instrument)[0].compute()
    if rng.random() < 0.2:
        empty[rng.integers(0, shape[0], 4)] = np.nan
    noise = measure_radio_noise(empty)
    negated = noise.with_background(-1)
    count = int(empty.size * kms * (instrument.pixel / instrument.beam) ** 2 / _BEAMS_KMS_PER_GALAXY)
    redshift = HI_HZ / instrument.frequency - 1
    faintest_beams = typical_size(instrument.flux_limit * mass_per_flux(redshift), redshift) / instrument.beam
    brightest = float(np.clip((_LARGEST_BEAMS / faintest_beams) ** 2, 4, 100))
    for sign in (1, -1):  # the negated noise is as good a draw as the noise itself
        population = Population(
            size=40.7 * 10 ** rng.normal(-0.02, 0.07),
            size_slope=rng.normal(0.49, 0.02),
            size_scatter=rng.uniform(0.06, 0.16),
            rotation=140 * 10 ** rng.normal(0, 0.06),
            rotation_scatter=rng.uniform(0.1, 0.2),
            irregularity=rng.uniform(0.6, 1.3),
        )
        sources = Table(rng.random((count, 3)) * shape - 0.5, names=("z", "y", "x"))
        sources["flux"] = instrument.flux_limit * _fluxes(count, brightest, rng)
        clean = replace(instrument, rms=0, continuum=0)
        galaxies, truth = simulate_cube(
            shape,
            sources,
            seed=int(rng.integers(2**31)),
            instrument=clean,
            population=population,
        )
        examples = label_peaks(galaxies.compute() + sign * empty, truth, noise if sign > 0 else negated)
        if examples is not None:
            yield examples


def _fluxes(count: int, brightest: float, rng: np.random.Generator) -> np.ndarray:
    """Over the limit: steep counts as on the sky, and a tail of bright ones."""
    slope, draws = rng.uniform(1.2, 1.9), rng.random(count)
    steep = 0.3 + 0.55 * slope / 1.5 * (draws ** (-1 / slope) - 1)  # flatter below the limit
    bright = (rng.random(count) < 0.04) | (steep > brightest)
    return np.where(bright, 2 * (brightest / 2) ** rng.random(count) ** 1.5, steep)


def telescope_examples(seed: int, telescope: int, cache: Path | None) -> Examples:
    """All the examples of one random telescope, from `cache` if they have been made before."""
    if cache is None:
        return Examples.join(list(simulated_examples(seed, telescope)))
    path = cache / f"{__version__}-{seed}-{telescope}.npz"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".partial.npz"), **telescope_examples(seed, telescope, None)._asdict())
        path.with_suffix(".partial.npz").replace(path)
    with np.load(path) as stored:
        return Examples(**stored)

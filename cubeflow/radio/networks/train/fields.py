"""The simulated fields that the networks learn from. They are far more crowded than the sky."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Triple
from cubeflow.core.flux import mass_per_flux
from cubeflow.core.quantities import C_KMS, HI_HZ
from cubeflow.radio.noise.estimate import measure_radio_noise
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.simulate.faults import log_uniform
from cubeflow.radio.simulate.hi_cube import simulate_cube
from cubeflow.radio.simulate.instrument import Instrument
from cubeflow.radio.simulate.population import Population, typical_size

_SIDE, _BAND_KMS, _MOST_CHANNELS = 150, 4200, 400
_BEAMS_KMS_PER_GALAXY = 55_000
_LARGEST_BEAMS = 10
_SKIES = 2  # share one telescope's noise, which costs the most to make and to measure
_FAULTY, _FLAGGED, _OTHER_LINE = 0.5, 0.3, 0.25  # shares of the fields


def training_fields(rng: np.random.Generator) -> Iterator[tuple[xr.DataArray, Table, Noise, bool]]:
    """Cubes of one random telescope, each with its truth, its noise, and whether its line is HI."""
    instrument = Instrument.random(rng, 1, finest=4 if rng.random() < 0.1 else 12)
    if rng.random() < _FAULTY:
        instrument = instrument.with_faults(rng)
    kms = abs(instrument.channel) / instrument.frequency * C_KMS
    shape = (int(min(_BAND_KMS / kms, _MOST_CHANNELS)), _SIDE, _SIDE)
    instrument = replace(instrument, frequency=instrument.frequency - max(instrument.channel, 0) * shape[0])
    empty = simulate_cube(shape, 0, seed=int(rng.integers(2**31)), instrument=instrument)[0].compute()
    for first in rng.integers(0, shape[0], 3 * (rng.random() < _FLAGGED)):
        empty[first : first + int(log_uniform(rng, 1, shape[0] / 10))] = np.nan
    noise = measure_radio_noise(empty)
    count = int(empty.size * kms * (instrument.pixel / instrument.beam) ** 2 / _BEAMS_KMS_PER_GALAXY)
    for _ in range(_SKIES):
        is_hi = rng.random() > _OTHER_LINE
        galaxies, truth = _galaxies(shape, count, instrument, is_hi, rng)
        yield galaxies + empty, truth, noise, is_hi


def _galaxies(
    shape: Triple, count: int, instrument: Instrument, is_hi: bool, rng: np.random.Generator
) -> tuple[xr.DataArray, Table]:
    population = Population(
        size=Population.size * 10 ** rng.normal(-0.02, 0.07),
        size_slope=rng.normal(0.49, 0.02),
        size_scatter=rng.uniform(0.06, 0.2),
        rotation=140 * 10 ** rng.normal(0, 0.06),
        rotation_scatter=rng.uniform(0.1, 0.2),
        irregularity=rng.uniform(0.6, 1.3),
        pairs=0.15,
        gaussian=0.06,
        widest=250,
    )
    if not is_hi:  # molecular gas is more compact, and its lines are often broad and single-peaked
        size = population.size * log_uniform(rng, 0.1, 1)
        population, count = replace(population, size=size, gaussian=0.7, widest=1400), count * 2 // 3
    redshift = HI_HZ / instrument.frequency - 1
    faintest = typical_size(instrument.flux_limit * mass_per_flux(redshift), redshift) / instrument.beam
    brightest = float(np.clip((_LARGEST_BEAMS / faintest) ** 2, 4, 100))
    sources = Table(rng.random((count, 3)) * shape - 0.5, names=("z", "y", "x"))
    sources["flux"] = instrument.flux_limit * _fluxes(count, brightest, rng)
    seed, noiseless = int(rng.integers(2**31)), replace(instrument, rms=0, continuum=0, uncleaned=0)
    draw = partial(
        simulate_cube, shape, sources, seed=seed, tile=shape, instrument=noiseless, population=population
    )
    if not is_hi:  # a broad line needs more flux to be seen
        w20 = draw()[1]["w20"].data
        sources["flux"] *= np.sqrt(w20 / np.median(w20))
    cube, truth = draw()
    return cube.compute(), truth


def _fluxes(count: int, brightest: float, rng: np.random.Generator) -> np.ndarray:
    """Over the limit: steep counts as on the sky, and a tail of bright ones."""
    slope, draws = rng.uniform(1.2, 1.9), rng.random(count)
    steep = 0.3 + 0.55 * slope / 1.5 * (draws ** (-1 / slope) - 1)  # flatter below the limit
    bright = (rng.random(count) < 0.04) | (steep > brightest)
    return np.where(bright, 2 * (brightest / 2) ** rng.random(count) ** 1.5, steep)

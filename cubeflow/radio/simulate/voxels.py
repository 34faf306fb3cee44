"""The voxels of a simulated cube. Random streams are seeded by position, so any box can be made alone."""

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.filters import correlate
from cubeflow.core.numerics.white_noise import white_noise
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.radio.simulate.discs import DiscLight
from cubeflow.radio.simulate.faults import FaultVoxels
from cubeflow.radio.simulate.instrument import Instrument

_COMMON_PLANE = -1000  # where in the random stream the pattern common to all channels lies


class SimulatedVoxels(BlockReader):
    """Discs and continuum sources through the beam, plus noise and faults."""

    def __init__(self, shape: Triple, seed: int, instrument: Instrument, discs: np.ndarray) -> None:
        self.shape, self.seed, self.instrument = shape, seed, instrument
        self.noise_filter, self.discs = (
            instrument.noise_filter(seed),
            DiscLight(discs, instrument.response(seed)),
        )
        self.faults = FaultVoxels(shape, seed, instrument, instrument.beam / instrument.pixel, instrument.rms)
        rng = np.random.default_rng([seed, 1])
        self.rms = instrument.rms * _noise_spectrum(shape[0], instrument, rng)
        beam_area = 1.133 * (instrument.beam / instrument.pixel) ** 2
        count = rng.poisson(instrument.continuum * shape[1] * shape[2] / beam_area / 1000)
        self.continuum = rng.integers(0, shape[1:], (count, 2))
        if instrument.continuum:  # an absorption line has a continuum source behind it
            absorbers = discs[discs["total"] < 0]
            self.continuum = np.r_[self.continuum, np.c_[absorbers["y"], absorbers["x"]].round().astype(int)]
        strengths = np.minimum(rng.pareto(1.0, len(self.continuum)) + 1, 100)
        self.continuum_sums = 0.1 * instrument.rms * beam_area * strengths

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        deeper = box.grow((bool(self.instrument.hanning), 0, 0))
        block = self._smooth(self._signal(deeper), 4)
        if self.instrument.rms:
            noise = self._smooth(self._noise(deeper), np.sqrt(6))
            if self.instrument.common:
                plane = Box((_COMMON_PLANE, *box.start[1:]), (_COMMON_PLANE + 1, *box.stop[1:]))
                noise += np.float32(self.instrument.common) * self._noise(plane)
            noise *= self.rms[box.slices[0], None, None].astype("float32")
            block += noise
            self.faults.add(block, box, self._noise)
        return block

    def _smooth(self, block: np.ndarray, norm: float) -> np.ndarray:
        if not self.instrument.hanning:
            return np.ascontiguousarray(block)
        return (block[:-2] + 2 * block[1:-1] + block[2:]) / np.float32(norm)

    def _signal(self, box: Box) -> np.ndarray:
        block = self._residuals(box)
        for part, light in self.discs(box):
            block[part.within(box)] += light
        return block

    def _residuals(self, box: Box) -> np.ndarray:
        wider = box.grow(self.discs.margin)
        residuals = np.flatnonzero(
            ((self.continuum >= wider.start[1:]) & (self.continuum < wider.stop[1:])).all(1)
        )
        if not len(residuals):
            return np.zeros(box.shape, self.dtype)
        block = np.zeros(wider.shape, self.dtype)
        for at in residuals:
            spectrum = self._continuum_spectrum(int(at), np.arange(box.start[0], box.stop[0]))
            block[:, *(self.continuum[at] - wider.start[1:])] += self.continuum_sums[at] * spectrum
        return correlate(block, *self.discs.response, out=block)[box.within(wider)]

    def _continuum_spectrum(self, source: int, z: np.ndarray) -> np.ndarray:
        """The residual that wandering gains leave, a standing wave, and any unsubtracted power law."""
        instrument, rng = self.instrument, np.random.default_rng([self.seed, 2, source])
        rates, phases = rng.normal(0, 0.04, (8, 1)), rng.uniform(0, 2 * np.pi, (8, 1))
        wave = np.cos(2 * np.pi * (z / instrument.wave_channels + rng.random()))
        power_law = (1 + z * instrument.channel / instrument.frequency) ** rng.normal(-0.7, 1)
        wander = np.cos(rates * z + phases).sum(0) / 2
        return wander + bool(instrument.standing_waves) * wave + instrument.unsubtracted * power_law

    def _noise(self, box: Box) -> np.ndarray:
        wider = box.grow((0, *[self.noise_filter[0].shape[1] // 2] * 2))
        white = white_noise(wider, self.seed)
        return correlate(white, *self.noise_filter, out=white)[box.within(wider)]


def _noise_spectrum(channels: int, instrument: Instrument, rng: np.random.Generator) -> np.ndarray:
    """The rms of each channel over the nominal one."""
    bands = ndimage.gaussian_filter1d(rng.normal(size=channels), 4)
    excess = np.maximum(bands - np.quantile(bands, 1 - instrument.rfi), 0) / (bands.std() or 1)
    return np.exp(instrument.noise_slope * np.linspace(-0.5, 0.5, channels) + 3 * excess)

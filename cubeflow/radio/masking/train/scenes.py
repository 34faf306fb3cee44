"""Simulated fields of lone galaxies, pairs and clouds, in which the owner of every voxel is known.

Sizes are drawn in beams and strengths in σ, over ranges wider than any one survey's.
"""

import numpy as np
import xarray as xr
from scipy import ndimage, signal

from cubeflow.core.boxes import Box
from cubeflow.core.cube import new_cube
from cubeflow.core.header.cards import header_text
from cubeflow.core.numerics.filters import correlate
from cubeflow.core.numerics.render import DISC
from cubeflow.core.quantities import C_KMS
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.simulate.discs import DiscLight
from cubeflow.radio.simulate.instrument import Instrument

SYSTEM = 8  # the owners in one system share their quotient by this
_SHAPE, _HZ = (192, 160, 160), 1.3e9


class Field:
    """A random telescope's `cube` of unit `noise`, with each voxel's `light` and its `owner`."""

    def __init__(self, seed: int, stacked: bool = False) -> None:
        """A `stacked` field has small galaxies whose companions are all hard to tell from a second horn.

        Such pairs are rare on the sky, so they are bright here: a faint one would only teach doubt of horns.
        """
        self._stacked = stacked
        self.rng = rng = np.random.default_rng(seed)
        self.kms, ratio = (
            self.spread(3, 30) if rng.random() < 0.8 else self.spread(25, 60),
            self.spread(1, 2),
        )
        self.beam = rng.uniform(2.1, 3.6) * ratio**0.3
        self.instrument = Instrument(
            beam=self.beam,
            pixel=1,
            axis_ratio=ratio if rng.random() < 0.5 else 1,
            beam_pa=rng.uniform(0, 180),
            frequency=_HZ,
            channel=_HZ * self.kms / C_KMS,
            noise_smoothing=self.spread(0.5, 2.1),
            quiet_core=rng.uniform(-0.5, 0.7),
            sidelobes=rng.uniform(0, 0.1) * (rng.random() < 0.25),
        )
        rows, columns = self.instrument.noise_filter()
        self.noise = correlate(rng.standard_normal(_SHAPE, "float32"), rows, columns)
        sky = signal.correlate(rows.T @ columns, rows.T @ columns)
        self.model = Noise(
            _SHAPE, np.ones(_SHAPE[0]), sky_correlation=sky, beam_covariance=self.instrument.covariance
        )
        self.light, self._brightest = np.zeros((2, *_SHAPE), "float32")
        self.owner, self._owners = np.zeros(_SHAPE, "int16"), 0  # 0 is noise
        self._response = self.instrument.response()
        self._size, self._taken = self.spread(*((0.2, 1) if stacked else (0.3, 2.6))), np.zeros((0, 2, 3))
        for _ in range(700):
            self._add_system()

    def cube(self, values: np.ndarray) -> xr.DataArray:
        """With this telescope's header."""
        return new_cube(values, header_text(self.instrument.header(_SHAPE)))

    def spread(self, low: float, high: float) -> float:
        """A draw that is even in the logarithm."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def _add_system(self) -> None:
        """A galaxy, perhaps with companions or a foreground cloud, if there is room for it."""
        rng, radius = self.rng, min(self._size * np.exp(self.rng.normal(0, 0.6)), 16) * self.beam
        speed = (
            np.sqrt(self.spread(18, 350) * rng.uniform(18, 350)) if self.kms < 20 else self.spread(50, 480)
        )
        snr = (
            self.spread(5, 40)
            * max(radius / self.beam / 2, 1) ** rng.uniform(0.2, 1)  # a large disc may show only horns
            * (1 if rng.random() < 0.7 else self.spread(1, 20))
            * (2.5 if self._stacked else 1)
        )
        centre = rng.uniform(0.03, 0.97, 3) * _SHAPE
        members = [(centre, radius, speed, snr)]
        for _ in range(rng.choice(3, p=[0.6, 0.34, 0.06])):
            mass = self.spread(0.15, 1) if self._stacked or rng.random() < 0.7 else self.spread(0.01, 0.3)
            size = radius * mass**0.5 * np.exp(rng.normal(0, 0.25))
            # One companion in five lies in front of its host or behind it, and only its velocity differs.
            behind = self._stacked or rng.random() < 0.2
            apart, kms = (rng.uniform(0, 0.7), 300) if behind else (self.spread(0.7, 2.6), 140)
            offset = max(radius + size, 1.4 * self.beam) * apart * np.exp(7j * rng.random())
            shift = [rng.normal(0, kms * self.spread(0.5, 1.8)) / self.kms, offset.imag, offset.real]
            turning = speed * mass**0.25 * np.exp(rng.normal(0, 0.25))
            members.append((centre + shift, size, turning, max(snr * mass**0.7, self.spread(5, 14))))
        places = np.array([member[0] for member in members])
        reach = np.array([(1.3 * speed + 40) / self.kms + 2, *[1.4 * radius + 3 * self.beam] * 2])
        room = np.array([places.min(0) - reach, places.max(0) + reach])
        if ((room[0] < self._taken[:, 1]) & (room[1] > self._taken[:, 0])).all(1).any():
            return
        self._taken = np.concatenate([self._taken, [room]])
        self._owners = len(self._taken) * SYSTEM
        for member in members:
            self._add_galaxy(*member)
        if rng.random() < 0.06:
            self._add_cloud(Box.of(*room).clip(Box.whole(_SHAPE)), rng.uniform(*room[:, 0]))

    def _disc(self, centre: np.ndarray, radius: float, speed: float) -> np.ndarray:
        """From smooth to ragged: rings, bright centres, warps, arms, clumps and lopsided discs."""
        rng, disc, ragged = self.rng, np.zeros(1, DISC), self.rng.uniform(0.2, 1.8)
        disc["z"], disc["y"], disc["x"] = centre
        disc["total"], disc["radius"], disc["speed"] = 1, radius, speed / self.kms
        disc["dispersion"] = (self.spread(4, 15) + speed * rng.exponential(0.03)) / self.kms
        if rng.random() < (0.4 if self.kms > 20 else 0.05):  # turbulence makes the line a Gaussian
            disc["dispersion"] += disc["speed"] * rng.uniform(0.3, 1.2)
            disc["speed"] *= rng.random()
        disc["inclination"], disc["pa"] = np.arccos(rng.random()), rng.uniform(0, 2 * np.pi)
        disc["rise"], disc["thickness"] = self.spread(0.02, 0.7), rng.uniform(0.02, 0.15)
        disc["peak"], disc["contrast"] = max(rng.uniform(-0.3, 0.7), 0), self.spread(1.1, 3.5)
        disc["tail"], disc["hole"] = rng.uniform(1, 3), rng.uniform(0, 0.7) * (rng.random() < 0.35)
        disc["warp"] = rng.normal(0, 0.25 * ragged, 2)
        disc["lopsided"] = rng.normal(0, [0.6 * ragged, 0.07 * ragged, 9])
        disc["arms"] = rng.normal(0, [0.4 * ragged, 8, 9])
        disc["clumps"] = rng.normal(0, [0.3 * ragged, 6, 6, 9], (6, 4))
        return disc

    def _tail(self, disc: np.ndarray) -> np.ndarray:
        """Overlapping clouds that leave the rim at its own velocity, and curve away as they fade."""
        rng, way, (host,) = self.rng, np.linspace(0, 1, 10), disc
        tail, angle = np.repeat(self._disc(np.zeros(3), 1, 0), len(way)), rng.uniform(0, 2 * np.pi)
        rim = np.cos(angle) + 1j * np.sin(angle) * np.cos(host["inclination"])
        heading = np.angle(rim) + rng.normal(0, 0.6) + rng.normal(0, 1) * way
        track = 0.8 * rim + np.cumsum(np.exp(1j * heading)) * rng.uniform(0.06, 0.2)
        track = track * host["radius"] * np.exp(1j * host["pa"])
        drift = np.cos(angle) * np.sin(host["inclination"]) + rng.normal(0, 0.3) * way
        tail["z"], tail["y"] = host["z"] + host["speed"] * drift, host["y"] + track.real
        tail["x"], tail["radius"] = host["x"] - track.imag, host["radius"] * rng.uniform(0.2, 0.4)
        tail["total"] = self.spread(0.004, 0.035) * np.exp(rng.normal(-way, 0.4))
        return tail

    def _add_galaxy(self, centre: np.ndarray, radius: float, speed: float, snr: float) -> None:
        rng, discs = self.rng, self._disc(centre, radius, speed)
        discs = np.concatenate([discs, self._tail(discs)]) if rng.random() < 0.15 else discs
        lights = DiscLight(discs, self._response)
        box = Box.of(lights.bounds[:, 0].min(0), lights.bounds[:, 1].max(0)).clip(Box.whole(_SHAPE))
        light = np.zeros(box.shape, "float32")
        for part, stamp in lights(box) if box.size else ():
            light[part.within(box)] += stamp
        if light.sum() < 0.3:
            return
        light *= snr * np.sqrt(0.57 * self.beam**2) / np.linalg.norm(light)  # 0.57 beam² is Σ beam²
        self._add(box, light)
        if rng.random() < 0.04:  # absorption against the nucleus
            z, y, x = (at - middle for at, middle in zip(np.ogrid[box.slices], centre, strict=True))
            exponent = (z * self.kms / self.spread(15, 80)) ** 2 / 2 + 2.77 * (y**2 + x**2) / self.beam**2
            self.light[box.slices] -= light.max() * self.spread(1, 15) * np.exp(-exponent)

    def _add_cloud(self, box: Box, z: float) -> None:
        """A turbulent sheet of narrow lines, like the Milky Way's, less the mean that an array misses."""
        rng, (channels, *sky) = self.rng, box.shape
        scales = self.spread(3, 20) / self.kms, *self.beam * np.exp(rng.uniform(-0.8, 1, 2))
        white = rng.standard_normal(box.shape, "float32")
        field = np.sum(
            [ndimage.gaussian_filter(white, np.multiply(scales, [1, n, n])) * n for n in (1, 2.5)], 0
        )
        field = np.exp(rng.uniform(0.3, 1) * field / field.std())
        line = np.exp(
            -0.5 * ((np.arange(channels) + box.start[0] - z) / (self.spread(3, 20) / self.kms + 0.4)) ** 2
        )
        window = np.outer(*(np.hanning(side + 2)[1:-1] for side in sky)) ** 0.5
        level = self.spread(1.5, 30) / field.std()
        self._add(box, level * line[:, None, None] * window * (field - rng.random() * field.mean()))

    def _add(self, box: Box, light: np.ndarray) -> None:
        self._owners += 1
        self.light[box.slices] += light
        self.owner[box.slices][light > self._brightest[box.slices]] = self._owners
        self._brightest[box.slices] = np.maximum(light, self._brightest[box.slices])

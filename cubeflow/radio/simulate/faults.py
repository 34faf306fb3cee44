"""What a survey's data hold besides sources and noise. Amplitudes are in units of the rms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.render import boxes_touching

_MOST_BURSTS = 1_000_000


def log_uniform(rng: np.random.Generator, low: float, high: float, count: int | None = None) -> np.ndarray:
    """Values that are even in their logarithm."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


@dataclass(frozen=True, kw_only=True)
class Faults:
    """The attributes of an `Instrument` that describe a survey's faults."""

    baselines: float = 0.0
    baseline_channels: float = 300.0
    stripes: float = 0.0
    stripe_channels: float = 60.0
    scan_angle: float = 0.0
    standing_waves: float = 0.0
    wave_channels: float = 40.0
    fringes: float = 0.0
    bursts: float = 0.0
    unsubtracted: float = 0.0
    uv_gaps: float = 0.0
    uncleaned: float = 0.0


def random_faults(rng: np.random.Generator, channel_kms: float) -> dict[str, Any]:
    """Attributes of an `Instrument`: the faults of a scanning dish, of an array, or of both."""
    dish, array = [(True, False), (False, True), (True, True)][rng.choice(3, p=[0.45, 0.45, 0.1])]

    def often(applies: bool, low: float, high: float) -> float:
        return float(log_uniform(rng, low, high) * (rng.random() < 0.7) * applies)

    def channels(low_kms: float, high_kms: float) -> float:
        return max(float(log_uniform(rng, low_kms, high_kms)) / channel_kms, 3)

    return {
        "baselines": often(dish, 0.05, 1),
        "baseline_channels": channels(800, 8000),
        "stripes": often(dish, 0.05, 1.5),
        "stripe_channels": channels(150, 5000),
        "scan_angle": rng.choice([0, 90, rng.uniform(0, 180)]),
        "standing_waves": often(dish, 0.05, 1),
        "wave_channels": channels(100, 2000),
        "bursts": often(dish, 3, 60),
        "fringes": often(array, 0.1, 2),
        "continuum": often(True, 0.5, 10),
        "unsubtracted": often(rng.random() < 0.5, 1, 100),
        "uv_gaps": often(array, 0.1, 0.5),
        "uncleaned": min(often(array, 0.3, 3), 1),
    }


class FaultVoxels:
    """Adds faults to any box of a cube. `noise` gives unit noise, also at negative channels."""

    def __init__(self, shape: Triple, seed: int, faults: Faults, beam: float, rms: float) -> None:
        self.seed, self.faults, self.rms, self.diagonal = seed, faults, rms, math.hypot(*shape[1:])
        rng = np.random.default_rng([seed, 4])
        self.scan_pixels = max(beam * rng.uniform(0.4, 1.5), 1)
        self.fringes = _draw_fringes(shape[0], faults.fringes, beam, rng)
        count = rng.poisson(min(faults.bursts * math.prod(shape) / beam**2 / 1e6, _MOST_BURSTS))
        self.bursts = _draw_bursts(shape, count, beam, rng)
        centres, sky = self.bursts["centre"], self.bursts["length"] + 2 * self.bursts["breadth"]
        reach = np.column_stack([2 * self.bursts["channels"], sky, sky])
        self.burst_bounds = np.stack([np.floor(centres - reach), np.ceil(centres + reach) + 1], 1)

    def add(self, block: np.ndarray, box: Box, noise: Callable[[Box], np.ndarray]) -> None:
        """In place."""
        faults, rms, z = self.faults, self.rms, np.arange(box.start[0], box.stop[0])
        if faults.baselines:
            _add_smooth(
                block, z / faults.baseline_channels, rms * faults.baselines, partial(_plane, noise, box)
            )
        if faults.stripes:
            scans = partial(self._scans, box, 0, 0)
            _add_smooth(block, z / faults.stripe_channels, rms * faults.stripes, scans)
        for stream in (1, 2) if faults.standing_waves else ():  # a cosine and a sine, so phases drift
            wave = rms * faults.standing_waves * np.cos(2 * np.pi * (z / faults.wave_channels + stream / 4))
            _add_smooth(block, z / (10 * faults.wave_channels), wave, partial(self._scans, box, stream, 1))
        fringes = self.fringes[(self.fringes["stop"] > z[0]) & (self.fringes["start"] <= z[-1])]
        for fringe in fringes:
            part = box.planes(fringe["start"], fringe["stop"]).clip(box)
            phase = sum(k * at for k, at in zip(fringe["k"], np.ogrid[part.slices], strict=True))
            block[part.within(box)] += rms * fringe["peak"] * np.cos(phase + fringe["phase"])
        for at in boxes_touching(self.burst_bounds, box.start, box.stop):
            part = Box.of(*self.burst_bounds[at]).clip(box)
            block[part.within(box)] += rms * self._burst(self.bursts[at], part)

    def _along_and_across(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angle = np.radians(self.faults.scan_angle)
        return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)

    def _scans(self, box: Box, stream: int, shared: float, knot: int) -> np.ndarray:
        """A map of unit variance that is constant along each scan. All scans have a part in common."""
        rng = np.random.default_rng([self.seed, 5, stream, knot])
        places = np.arange(-self.diagonal, self.diagonal + self.scan_pixels, self.scan_pixels)
        levels = (rng.normal(size=len(places)) * np.sqrt(1.5) + shared * rng.normal()) / np.hypot(1, shared)
        return np.interp(self._along_and_across(*np.ogrid[box.slices[1:]])[1], places, levels)

    def _burst(self, burst: np.void, box: Box) -> np.ndarray:
        """A streak along a scan, between Gaussian and square in time and in frequency."""
        dz, dy, dx = (at - centre for at, centre in zip(np.ogrid[box.slices], burst["centre"], strict=True))
        along, across = self._along_and_across(dy, dx)
        sky = (FWHM * across / burst["breadth"]) ** 2 / 2 + (2 * along / burst["length"]) ** 4
        return burst["peak"] * np.exp(-sky) * 0.5 ** (abs(2 * dz / burst["channels"]) ** burst["squareness"])


def _plane(noise: Callable[[Box], np.ndarray], box: Box, knot: int) -> np.ndarray:
    return noise(box.planes(-2000 - knot, -1999 - knot))[0]


def _add_smooth(
    block: np.ndarray, knots: np.ndarray, amplitude: float | np.ndarray, plane: Callable[[int], np.ndarray]
) -> None:
    """Add maps, one for each knot, joined along the band by quadratic B-splines of about unit variance."""
    for knot in range(int(knots[0]), int(knots[-1]) + 3):
        away = abs(knots + 0.5 - knot)
        spline = np.where(away < 0.5, 0.75 - away**2, np.maximum(1.5 - away, 0) ** 2 / 2)
        weights, values = (amplitude * spline / np.sqrt(0.55)).astype("f4"), plane(knot).astype("f4")
        for z in np.flatnonzero(spline):
            block[z] += weights[z] * values


def _draw_fringes(channels: int, amplitude: float, beam: float, rng: np.random.Generator) -> np.ndarray:
    """Plane waves, as one bad baseline or the Sun makes them. Each lasts from one channel to 200."""
    count = rng.poisson(channels / 80) + 1 if amplitude else 0
    names = [("start", int), ("stop", int), ("peak", float), ("phase", float), ("k", float, 3)]
    fringes, length = np.zeros(count, names), log_uniform(rng, 1, 200, count).astype(int)
    fringes["start"] = rng.integers(0, channels, count) - length // 2
    fringes["stop"], fringes["peak"] = fringes["start"] + length, amplitude * log_uniform(rng, 0.5, 2, count)
    fringes["phase"], angle = rng.uniform(0, 2 * np.pi, (2, count))
    k, drift = 2 * np.pi / (beam * log_uniform(rng, 2, 40, count)), rng.normal(0, 0.05, count)
    fringes["k"] = np.column_stack([drift, k * np.sin(angle), k * np.cos(angle)])
    return fringes


def _draw_bursts(shape: Triple, count: int, beam: float, rng: np.random.Generator) -> np.ndarray:
    """Lengths are full widths, in pixels or channels."""
    sizes = {
        "length": beam * log_uniform(rng, 3, 60, count),
        "breadth": np.maximum(beam * rng.uniform(0.4, 1.3, count), 1),
        "channels": log_uniform(rng, 1, 40, count),
        "squareness": log_uniform(rng, 2, 8, count),
    }
    sizes["peak"] = log_uniform(rng, 1.5, 40, count) / np.sqrt(sizes["channels"])
    bursts = np.zeros(count, [("centre", float, 3), *((name, float) for name in sizes)])
    bursts["centre"] = rng.random((count, 3)) * shape
    for name, values in sizes.items():
        bursts[name] = values
    return bursts

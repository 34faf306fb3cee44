"""The voxels of a simulated optical field, and their variance. Any box can be made alone."""

import copy
from functools import lru_cache

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.moments import line_widths
from cubeflow.core.numerics.paint import add_products, share_with_neighbours
from cubeflow.core.numerics.render import boxes_touching
from cubeflow.core.numerics.white_noise import white_noise
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.optical.simulate import body_spectra as spectra
from cubeflow.optical.simulate import images
from cubeflow.optical.simulate.bodies import Body
from cubeflow.optical.simulate.spectrograph import Spectrograph

_NODES = 1024  # channels between those in which a continuum's image is exact
_SLICE = (12, 75)  # the pixels that one stack of the image slicer covers
_WAVES = 12

_image = lru_cache(maxsize=512)(images.image)


@lru_cache(maxsize=4096)  # every slab of channels needs each body again; one takes about 80 kB
def _continuum(body: Body, spectrograph: Spectrograph, channels: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Between each two nodes, the spectra that go with their images; and those images."""
    light = np.split(spectra.continuum(body, spectrograph, channels), range(_NODES, channels, _NODES))
    shares = [np.linspace((1, 0), (0, 1), len(part), False, dtype="float32", axis=1) for part in light]
    nodes = [images.image(body, spectrograph, z, False) for z in (*range(0, channels, _NODES), channels)]
    weighted = [np.ascontiguousarray(part * share) for part, share in zip(light, shares, strict=True)]
    return weighted, np.concatenate(nodes)


class Scene(BlockReader):
    """Stars and galaxies through the seeing, plus noise and what is left of the sky."""

    def __init__(self, shape: Triple, seed: int, spectrograph: Spectrograph, bodies: list[Body]) -> None:
        self.shape, self.seed, self.spectrograph, self.bodies = shape, seed, spectrograph, bodies
        self.lines = [spectra.emission_lines(body, spectrograph, shape[0]) for body in bodies]
        self.centres = np.array([(round(body.y), round(body.x)) for body in bodies], int).reshape(-1, 2)
        self.reach = np.array([images.reach(body, spectrograph) for body in bodies], int).reshape(-1, 1)
        low, high = self.centres - self.reach, self.centres + self.reach + 1
        self.bounds = np.stack([np.insert(low, 0, 0, axis=1), np.insert(high, 0, shape[0], axis=1)], axis=1)
        self.sky_variance = spectrograph.variance(shape[0]).astype("float32")
        # Each sky line varies on its own, and an error in wavelength leaves its derivative.
        rng, lines = np.random.default_rng([seed, 1]), spectrograph.sky(shape[0])[1]
        mixed = rng.normal(1, 0.5, (4, len(lines))) @ lines * spectrograph.sky_lines
        mixed[1::2] = np.diff(mixed[1::2], prepend=mixed[1::2, :1])
        amplitudes = np.repeat([spectrograph.stripes, spectrograph.smooth_residuals], 2)[:, None]
        self.residuals = (spectrograph.rms * amplitudes * mixed / np.sqrt(self.sky_variance)).astype(
            "float32"
        )
        self.stripes = rng.normal(
            size=(2, *(n // size + 1 for n, size in zip(shape[1:], _SLICE, strict=True)))
        )
        self.waves = rng.normal(0, spectrograph.pixel / 2, (2, 2, _WAVES, 1, 1))
        self.phases = rng.uniform(0, 2 * np.pi, (2, _WAVES, 1, 1))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = self.signal(box)
        if self.spectrograph.rms:
            white = white_noise(Box.of(box.start, np.add(box.stop, 1)), self.seed)
            noise, variance = (
                share_with_neighbours(white, self.spectrograph.correlation),
                self.variance(box, block),
            )
            noise *= np.sqrt(variance, out=variance)
            block += noise
            if self.residuals.any():
                spectra = np.ascontiguousarray(self.residuals[:, box.slices[0]])
                add_products(block, (0, 0, 0), spectra, self._patterns(box))
        return self.blank(box, block)

    def signal(self, box: Box) -> np.ndarray:
        """The light of the stars and galaxies."""
        block, (first, last) = np.zeros(box.shape, self.dtype), (box.start[0], box.stop[0])
        for at in boxes_touching(self.bounds, box.start, box.stop).tolist():
            body, corner = self.bodies[at], self.bounds[at, 0, 1:] - box.start[1:]
            for line in self.lines[at]:
                if line.start < last and line.start + line.profiles.shape[1] > first:
                    add_products(block, (line.start - first, *corner), line.profiles, self.gas(at, line))
            if body.magnitude < np.inf:
                light, nodes = _continuum(body, self.spectrograph, self.shape[0])
                for node in range(first // _NODES, (last - 1) // _NODES + 1):
                    start = node * _NODES
                    add_products(block, (start - first, *corner), light[node], nodes[node : node + 2])
        return block

    def gas(self, at: int, line: spectra.Line) -> np.ndarray:
        """The images that go with a line's profiles."""
        return _image(self.bodies[at], self.spectrograph, line.z, True)

    def fwhm(self, at: int, line: spectra.Line) -> float:
        """Of a line in the body's whole spectrum, in channels."""
        spectrum = self.gas(at, line).sum((1, 2)) @ line.profiles
        return float(line_widths(spectrum[None].astype(float), 0, 0.5)[0])

    def only(self, rows: np.ndarray) -> "Scene":
        """The same, with some of the bodies."""
        part = copy.copy(self)
        part.bodies = [self.bodies[at] for at in rows.tolist()]
        part.lines = [self.lines[at] for at in rows.tolist()]
        part.centres, part.reach, part.bounds = self.centres[rows], self.reach[rows], self.bounds[rows]
        return part

    def variance(self, box: Box, signal: np.ndarray) -> np.ndarray:
        """The true variance of the noise."""
        variance = signal * np.float32(self.spectrograph.photon_noise)
        variance += self.sky_variance[box.slices[0], None, None]
        exposure = np.clip((self._edge_distance(box) + 1) / (self.spectrograph.edge + 1), 0.1, 1)
        variance *= (self.spectrograph.rms**2 / exposure).astype("float32")
        return variance

    def blank(self, box: Box, block: np.ndarray) -> np.ndarray:
        """Put NaN where there are no data."""
        if self.spectrograph.blanks:
            block[:, self._edge_distance(box) < -0.5] = np.nan
            rows = np.arange(box.start[1], box.stop[1]) // _SLICE[0] % 3
            for end, lost in ((0, rows == 1), (self.shape[0] - 1, rows == 2)):
                if box.start[0] <= end < box.stop[0]:
                    block[end - box.start[0], lost] = np.nan
        return block

    def _edge_distance(self, box: Box) -> np.ndarray:
        """How far each pixel lies inside the field, which blanks turn by a degree and a half."""
        (y, x), (ny, nx) = np.ogrid[box.slices[1:]], self.shape[1:]
        turn = 0.026 * self.spectrograph.blanks * min(ny, nx)
        across, up = turn * x / nx, turn * y / ny
        rows = np.minimum(y - across, ny - 1 - y - turn + across)
        return np.minimum(rows, np.minimum(x - turn + up, nx - 1 - x - up))

    def _patterns(self, box: Box) -> np.ndarray:
        """Two of stripes and two smooth ones, each of unit variance."""
        y, x = np.ogrid[box.slices[1:]]
        smooth = np.cos(self.waves[0] * y + self.waves[1] * x + self.phases).sum(1) * np.sqrt(2 / _WAVES)
        return np.array([*self.stripes[:, y // _SLICE[0], x // _SLICE[1]], *smooth], "float32")


class Variance(BlockReader):
    """The variance that a scene's cube states."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.shape = scene, scene.shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        scene = self.scene
        signal = scene.signal(box) if scene.spectrograph.photon_noise else np.zeros(box.shape, self.dtype)
        variance = scene.variance(box, signal)
        variance *= np.float32(scene.spectrograph.variance_scale)
        return scene.blank(box, variance)

"""Measure one connected mask: whether it is resolved, its redshift, and each of its lines."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.mask_runs import to_runs
from cubeflow.core.quantities import C_KMS
from cubeflow.engine.graph import ReadBox
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.evidence import MEASURABLE
from cubeflow.optical.redshift.line_profiles import PLAIN
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.resolved.cutout import Cutout
from cubeflow.optical.resolved.extent import Extent, half_light_area, has_sharp_edge
from cubeflow.optical.resolved.line_sums import knots_of, sum_line
from cubeflow.optical.resolved.naming import Namer, Place
from cubeflow.optical.resolved.spectrum import Derotated
from cubeflow.optical.tuning import RESOLVED

_TEMPLATES = 4  # of a source's strongest lines, with whose images an unknown line's is compared


class Candidate(NamedTuple):
    """A connected mask, and what the search listed around it."""

    runs: np.ndarray
    plane: float  # of its strongest seed
    blends: np.ndarray  # km/s from that line to the others of its row
    names: tuple[tuple[str, float], ...]  # that rows of the catalogue give the line, with their probability
    redshifts: np.ndarray  # (redshift, probability) of the rows nearby
    seeds: np.ndarray  # (y, x) of the rows that lie in the mask
    nuclei: np.ndarray  # (y, x) of the galaxies that share the mask, its own first
    listed: np.ndarray  # (z, y, x) of the lines that the search found nearby, the strongest first
    taken: np.ndarray  # the runs of stronger sources


class Source(NamedTuple):
    """A resolved source. The line that gave the mask comes first."""

    lines: list[dict]  # rows for `in_units`
    runs: list[np.ndarray]  # of each line
    knots: list[dict]
    redshift: float  # NaN if it is not known
    probability: float
    size: float  # in pixels: the diameter of a circle as large as the brightest part with half of the light
    claims: np.ndarray  # whether each of the candidate's `listed` lines is its own
    outline: np.ndarray  # as runs in plane 0
    is_flaw: bool  # then it takes the rows of its knots, and gets none


@dataclass(frozen=True)
class _Meter:
    """Reads a source's lines through its `extent`."""

    read: ReadBox
    noise: OpticalNoise
    prior: Prior
    box: Box
    extent: Extent
    taken: np.ndarray

    def offsets(self, place: Place, others: list[Place]) -> np.ndarray:
        """The km/s from a line to each of the others."""
        sampling, planes = self.noise.sampling, [each.plane for each in others if each != place]
        return C_KMS * (sampling.at(sampling.vacuum, planes) / sampling.at(sampling.vacuum, place.plane) - 1)

    def voxels(self, place: Place, blends: np.ndarray) -> tuple[Cutout, np.ndarray, float]:
        """A line's voxels less their baseline, its mask, and the baseline's variance over the mask's."""
        extent, split = self.extent, self.prior.form(place.name)[0] if place.name else 0
        reach = max(-extent.low.min(), extent.high.max()) + RESOLVED.baseline_kms
        line = Cutout.read(self.read, self.noise, self.box, place.plane, reach)
        taken = line.mask_of(self.taken)
        mask, beside = (
            extent.window(line, blends, split) & ~taken,
            extent.beside(line, blends, split) & ~taken,
        )
        share = mask[:, extent.outline].sum() / max(beside[:, extent.outline].sum(), 2 * extent.outline.sum())
        return line.levelled(beside), mask & extent.outline, float(share)

    def light(self, place: Place, blends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A line's image, smoothed by the seeing, and its error."""
        line, mask, _ = self.voxels(place, blends)
        return line.smoothed(*line.image(mask), 1)


def measure_source(
    noise: OpticalNoise, prior: Prior, read: ReadBox, box: Box, mask: Candidate
) -> Source | None:
    """None if a round model suits the mask's light, or if that is too faint for a mask to measure."""
    line = Cutout.read(read, noise, box, mask.plane, RESOLVED.widest_kms + RESOLVED.baseline_kms / 2)
    y, x = np.ogrid[box.slices[1:]]
    is_own = np.argmin([noise.distance(y - at[0], x - at[1]) for at in mask.nuclei] or [x + y], axis=0) == 0
    emission = line.mask_of(mask.runs) & ~line.mask_of(mask.taken) & is_own
    emission &= abs(line.velocity) < RESOLVED.widest_kms
    if not (emission & (line.sigma > 0)).any():
        return None
    extent = Extent.of(line, emission, mask.blends)
    meter = _Meter(read, noise, prior, box, replace(extent, outline=extent.outline & is_own), mask.taken)
    line, voxels, share = meter.voxels(Place("", mask.plane), mask.blends)
    if (
        not voxels.any()
        or not (first := sum_line(line, voxels, share, 1, PLAIN))["mask_snr"] > RESOLVED.least_snr
    ):
        return None
    light, error = line.smoothed(*line.image(voxels), 1)
    is_flaw = has_sharp_edge(line, abs(line.velocity - extent.ridge) < max(0.6 * extent.width, line.kms))
    area, star = half_light_area(line, light)
    if area < star * _least_area(light, mask.seeds - box.start[1:]):
        return None
    plane = float(np.clip(first["z"], line.box.start[0], line.box.stop[0] - 1))
    extent = meter.extent.shifted((plane - mask.plane) * float(noise.sampling.at(noise.sampling.kms, plane)))
    meter = replace(meter, extent=extent)
    spectrum = Derotated.read(
        read, noise, box, light * (light > np.minimum(error, light.max() / 2)), extent.ridge, extent.width
    )
    # The sum in a mask may be sure of a residual that the rest of the spectrum has too.
    snr = spectrum.snr[max(round(plane) - 1, 0) : round(plane) + 2].max()
    is_flaw |= bool(snr < RESOLVED.line_snr)
    if not len(mask.seeds) and (snr < RESOLVED.least_snr or extent.width > RESOLVED.nucleus_kms):
        return None  # what is left of a quasar's own line
    namer = Namer.of(noise, prior, spectrum, plane, extent.width, mask.names, mask.redshifts)
    blends = meter.offsets(namer.leader, namer.lines())
    if not len(mask.blends) and (abs(blends) < RESOLVED.widest_kms).any():  # the mask may have held them
        return measure_source(noise, prior, read, box, mask._replace(blends=blends))
    places, claims = _claim(meter, namer, namer.lines(), mask.listed)
    rows, runs, knots = list[dict](), list[np.ndarray](), list[dict]()
    for place in places:
        line, voxels, share = meter.voxels(place, meter.offsets(place, places))
        if not voxels.any():
            continue
        form, at = prior.form(place.name) if place.name else PLAIN, round(place.plane)
        row = sum_line(line, voxels, share, spectrum.excess[at], form)
        snr = float(spectrum.snr[max(at - 1, 0) : at + 2].max())
        if rows and not (row["mask_snr"] > 1 and snr > (MEASURABLE if place.name else RESOLVED.line_snr)):
            continue
        if not row["mask_snr"] > RESOLVED.least_snr or np.isnan(row["z"] + row["fwhm"]):
            row = _like(rows[0] if rows else first, row, place.plane, noise)
        knots = knots or knots_of(line, voxels)
        rows.append(
            row
            | {"name": place.name, "snr": snr, "flag": row["flag"] + Flag.BLENDED * (len(mask.nuclei) > 1)}
        )
        runs.append(to_runs(voxels, line.box.start))
        meter = replace(meter, taken=np.concatenate([meter.taken, runs[-1]]))
    size, outline = (
        2 * np.sqrt(max(area - star / 2, 1) / np.pi),
        to_runs(extent.outline[None], (0, *box.start[1:])),
    )
    return (
        Source(rows, runs, knots, namer.redshift, namer.probability, size, claims, outline, is_flaw)
        if rows
        else None
    )


def _least_area(light: np.ndarray, seeds: np.ndarray) -> float:
    """The half-light area, over a star's, from which a mask's light is taken for one resolved source."""
    if len(seeds) != 2:
        return RESOLVED.least_area
    way = (seeds[0] + np.linspace(0, 1, 9)[:, None] * (seeds[1] - seeds[0])).round().astype(int)
    heights = light[*way.clip(0, np.subtract(light.shape, 1)).T]
    # Two peaks may be two compact galaxies, or, without a dip between them, the two sides of a turning disc.
    is_pair = heights.min() < RESOLVED.saddle * min(heights[0], heights[-1])
    return RESOLVED.least_area * (2 if is_pair else 0.5)


def _like(leader: dict, row: dict, plane: float, noise: OpticalNoise) -> dict:
    """A line that is too faint to show its centre and its width takes the leading line's."""
    stretch = np.divide(*noise.sampling.at(noise.sampling.vacuum, [plane, leader["z"]]))
    shared = {
        name + end: leader[name + end] for name in ("x", "y", "z", "intrinsic_fwhm") for end in ("", "_err")
    }
    return row | shared | {"z": plane, "fwhm": stretch * leader["fwhm"], "fwhm_err": np.nan}


def _claim(
    meter: _Meter, namer: Namer, places: list[Place], listed: np.ndarray
) -> tuple[list[Place], np.ndarray]:
    """Which of the search's lines are the source's; and its `places`, with any that those add."""
    extent, sampling, claims = meter.extent, meter.noise.sampling, np.zeros(len(listed), bool)
    pixels, templates = listed[:, 1:].round().astype(int) - meter.box.start[1:], list[tuple]()
    for at, (z, (y, x)) in enumerate(
        zip(listed[:, 0], pixels.clip(0, np.subtract(extent.outline.shape, 1)), strict=True)
    ):
        velocities = -meter.offsets(Place("?", z), places)
        if not extent.outline[y, x]:
            continue
        claims[at] = ((velocities > extent.low[y, x]) & (velocities < extent.high[y, x])).any()
        plane = z - extent.ridge[y, x] / sampling.at(sampling.kms, z)
        if claims[at] or not 0 <= plane <= len(sampling.kms) - 1:
            continue
        place = namer.place_at(plane)
        templates = templates or [
            meter.light(each, meter.offsets(each, places)) for each in places[:_TEMPLATES]
        ]
        light, error = meter.light(place, meter.offsets(place, places))
        # Known lines are many, so one counts only where the source's strongest is the brighter.
        is_own = place.name and any(each[y, x] > light[y, x] for each, _ in templates)
        if not is_own and not _follows(light, error, [each for each, _ in templates], meter.noise):
            continue
        claims[at], places = True, places + [place] * (place not in places)
    return places, claims


def _follows(light: np.ndarray, error: np.ndarray, templates: list[np.ndarray], noise: OpticalNoise) -> bool:
    """Whether the image of a line that no list holds is that of the source's other lines.

    One of those must fit it better than a point does, and nearly as well as its own significant part does.
    """
    # After smoothing by a Gaussian of this FWHM, so many pixels hold one independent sample.
    pixels = np.pi / (2 * np.log(2)) * float(noise.moffat(noise.shape[0] // 2)[0]) ** 2
    inverse = 1 / np.where(error > 0, error, np.inf)
    snr, shapes = light * inverse, [each.clip(0) * inverse for each in templates]
    fitted = max((snr * shape).sum() / (np.linalg.norm(shape) + 1e-30) for shape in shapes) / np.sqrt(
        2 * pixels
    )
    own = np.linalg.norm(snr[snr > RESOLVED.scales[0][1]]) / np.sqrt(2 * pixels)
    return bool(fitted > max(snr.max(), RESOLVED.alike * own))

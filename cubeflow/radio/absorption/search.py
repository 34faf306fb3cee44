"""From the negative peaks of a search to a table of absorption lines."""

from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag, build_table
from cubeflow.core.cube import as_cube
from cubeflow.core.flux import flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.moments import line_widths
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.sky_columns import frames_of, sky_names, sky_values
from cubeflow.detection.peak_odds import reliability
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.absorption.columns import ABSORPTION_COLUMNS
from cubeflow.radio.absorption.galaxies import dips_in_galaxies
from cubeflow.radio.absorption.line_fit import SIGNIFICANT, AbsorptionLine, Cutout, fit_absorber
from cubeflow.radio.absorption.optical_depth import continuum_at, optical_depths
from cubeflow.radio.matched.reliability import expected_noise_peaks
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.measure.table import spectral_values
from cubeflow.radio.noise.model import Noise, require_radio
from cubeflow.radio.noise.normalize import normalized_voxels

_REACH_BEAMS, _REACH_WIDTHS, _LEAST_REACH = 5, 10, 64  # of a cutout from its peak; the last in channels
_LARGEST_BEAMS = 2.1  # a wider dip is a bowl or a stripe
_FAINT = 8.0  # σ
_COUNT_SLOPE = 0.7  # N(> depth) follows the counts of continuum sources, which are about this flat
_MOST_BY_CHANCE = 10  # dips; a line among more than these could never be reliable
_MOST_FITS = 2000  # for a billion voxels; only artefacts come in such numbers, and the deepest are tried


def find_absorption(
    cube: Any,
    peaks: Table,
    noise: Noise,
    *,
    galaxies: Table | None = None,
    continuum_image: Any = None,
    min_reliability: float = 0.5,
) -> Table:
    """Fit and judge the negative peaks of a search as absorption lines. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    peaks : astropy.table.Table
        From `find_peaks`.
    noise : Noise
    galaxies : astropy.table.Table, optional
        From `measure_sources`. Their emission is searched for dips too.
    continuum_image : path or (y, x) array, optional
        The continuum that was subtracted from the cube: a FITS image on any grid, or an array on the cube's.
        Without it, optical depths are given only where the cube still holds the continuum.
    min_reliability : float

    Returns
    -------
    astropy.table.Table
        One row for each line, with a negative `flux`, the strongest first.
    """
    require_radio(cube := as_cube(cube), noise)
    geometry = Geometry.of(cube)
    least, by_chance = _least_snr(peaks.meta)
    deep = peaks[(peaks["snr"] < -least) & (peaks["size"] < _LARGEST_BEAMS * noise.beam_pixels)]
    deep = deep[np.argsort(deep["snr"], kind="stable")[: round(_MOST_FITS * max(cube.size / 1e9, 1))]]
    places = np.column_stack([np.asarray(deep[name], float) for name in ("z", "y", "x", "width")])
    in_galaxy = [False] * len(places)
    if galaxies is not None:
        dips = dips_in_galaxies(normalized_voxels(cube, noise), galaxies, noise.spectral_correlation)
        places, in_galaxy = np.concatenate([places, dips]), in_galaxy + [True] * len(dips)
    boxes = [_cutout_box(place, noise) for place in places]
    photometer = Photometer.of(geometry, noise, flux_scale(geometry))
    rows = with_relative_noise(cube, noise).map(
        "absorption", partial(_measure, photometer), boxes, list(zip(places, in_galaxy, strict=True))
    )
    widest = 2 * max(peaks.meta["widths"])  # a fit that runs so far past every template has found a baseline
    rows = _distinct([row for row in rows if row and row["channels"] < widest], noise.beam_pixels)
    odds = _reliability(np.array([row["snr"] for row in rows]), least, by_chance)
    listed = [row | {"reliability": p} for row, p in zip(rows, odds, strict=True) if p >= min_reliability]
    return _table(listed, geometry, continuum_image)


def _least_snr(search: dict[str, Any]) -> tuple[float, float]:
    """The depth from which dips are worth a fit, and how many of those the noise is expected to give."""
    for least in SIGNIFICANT + np.arange(30) / 10:
        if (by_chance := expected_noise_peaks(search | {"threshold": least}).sum()) <= _MOST_BY_CHANCE:
            break
    return float(least), float(by_chance)


def _reliability(snr: np.ndarray, least: float, by_chance: float) -> np.ndarray:
    """Emission hides what the noise does in the other sign. Absorbers are rare, so the faint dips show it."""
    # The deepest of them is left out, so that a lone line does not count against itself.
    both = np.concatenate([snr, -np.sort(snr[snr < _FAINT])[:-1]])
    index, tables = np.zeros(len(both), int), (np.array([[by_chance]]), np.ones((1, 1)))
    return reliability(both, (index, index), least, *tables, _COUNT_SLOPE)[: len(snr)]


def _cutout_box(place: np.ndarray, noise: Noise) -> Box:
    reach = np.array([max(_REACH_WIDTHS * place[3], _LEAST_REACH), *[_REACH_BEAMS * noise.beam_pixels] * 2])
    return Box.of(np.ceil(place[:3] - reach), place[:3] + reach + 1).clip(Box.whole(noise.shape))


def _measure(
    photometer: Photometer, read: ReadBox, box: Box, item: tuple[np.ndarray, bool]
) -> dict[str, Any]:
    """The row of the line at a (z, y, x, width), which is empty if a fit finds none there."""
    (place, in_galaxy), noise, block = item, photometer.noise, read(box)
    values, sigma = photometer.read(lambda _: block.copy(), box)
    good = np.isfinite(values + sigma)
    correlations = noise.sky_correlation, noise.spectral_correlation
    cutout = Cutout(
        np.where(good, values, 0), np.where(good, sigma**-2.0, 0), noise.beam_covariance, *correlations
    )
    cleaned = cutout.values
    cutout = cutout.above_ring(place[1:3] - box.start[1:]) if in_galaxy else cutout
    line = fit_absorber(cutout, place[:3] - box.start, place[3])
    if not (snr := line.snr / line.excess) > 0 or line.size > _LARGEST_BEAMS:
        return {}
    depth, channels, image = (
        line.depth * photometer.typical,
        box.slices[0],
        cutout.image(line.centre, line.size),
    )
    z, kms = np.arange(channels.start, channels.stop), abs(photometer.channel_kms[channels])
    centre, pixels = np.average(z, weights=depth), 2 * np.pi * np.sqrt(np.linalg.det(noise.beam_covariance))
    w20, w50 = (line_widths(depth[None], 0, level)[0] for level in (0.2, 0.5))
    row = {"z": centre, "y": box.start[1] + line.centre[0], "x": box.start[2] + line.centre[1], "snr": snr}
    row |= {"flux": -(line.size**2) * pixels * depth @ photometer.scale[channels], "depth": depth.max()}
    row |= {"w20": w20 * np.average(kms, weights=depth), "w50": w50 * np.average(kms, weights=depth)}
    # A Gaussian fitted at a given S/N has these relative errors (Condon 1997, PASP 109, 166).
    raw = np.where(good, block[0], 0) / photometer.typical
    removed = cutout._replace(values=raw - cleaned).above_ring(line.centre).values  # from this source alone
    baseline = _baseline_error(cutout.spectrum(image, removed)[0], w50) / line.depth.max()
    row |= {f"{name}_err": abs(row[name]) * np.hypot(1.5**0.5 / snr, baseline) for name in ("flux", "depth")}
    row |= {f"{name}_err": row[name] * np.hypot(2**0.5 / snr, baseline) for name in ("w20", "w50")}
    row["z_err"] = 2**0.5 * w50 / FWHM / snr
    row["y_err"], row["x_err"] = line.size * np.sqrt(2 * np.diag(noise.beam_covariance)) / snr
    row["flag"] = _flag(line, image, good, box, noise.shape)
    row["continuum_level"] = _continuum(cutout, image, raw, line) * photometer.typical
    return row | {"channels": w20, "profile": depth, "kms": kms}


def _baseline_error(baseline: np.ndarray, width: float) -> float:
    """How far the subtracted baseline typically bends across a line's width, under which it was guessed."""
    lag = min(max(round(width), 1), (len(baseline) - 1) // 2)
    bends = (
        baseline[lag : len(baseline) - lag] - (baseline[: len(baseline) - 2 * lag] + baseline[2 * lag :]) / 2
    )
    return MAD_TO_SIGMA * float(np.median(abs(bends)))


def _continuum(cutout: Cutout, image: np.ndarray, raw: np.ndarray, line: AbsorptionLine) -> float:
    """The level under the line in the cube as it was given, if that is significant."""
    peak, inverse = cutout.spectrum(image, raw)
    z = np.arange(len(peak)) - np.average(np.arange(len(peak)), weights=line.depth)
    design = np.vander(z, 2) * inverse[:, None]
    level = np.linalg.lstsq(design, (peak + line.depth) * inverse)[0][-1]
    error = line.excess * np.sqrt(cutout.spectral_gain(inverse)) / np.linalg.norm(inverse)
    return float(level) if level > SIGNIFICANT * error else np.nan


def _flag(line: AbsorptionLine, image: np.ndarray, good: np.ndarray, box: Box, shape: tuple[int, ...]) -> int:
    within = (line.depth > 0.2 * line.depth.max())[:, None, None] & (image > 0.2)
    first, last = (
        box.start + end(np.argwhere(within), axis=0, initial=n)
        for end, n in ((np.min, max(shape)), (np.max, 0))
    )
    at_edge = (first == 0) | (last == np.subtract(shape, 1))
    return int(
        Flag.BAND_EDGE * at_edge[0] + Flag.SKY_EDGE * at_edge[1:].any() + Flag.BLANKS * (~good[within]).any()
    )


def _distinct(rows: list[dict[str, Any]], beam: float) -> list[dict[str, Any]]:
    """Several peaks may lead to one line. The strongest fit stays."""
    rows.sort(key=lambda row: -row["snr"])
    z, y, x, half = np.reshape(
        [[row["z"], row["y"], row["x"], row["channels"] / 2] for row in rows], (-1, 4)
    ).T
    kept = np.zeros(len(rows), bool)
    for at in range(len(rows)):
        kept[at] = not (
            kept & (np.hypot(y - y[at], x - x[at]) < beam) & (abs(z - z[at]) < half + half[at])
        ).any()
    return [row for row, keep in zip(rows, kept, strict=True) if keep]


def _table(rows: list[dict[str, Any]], geometry: Geometry, continuum_image: Any) -> Table:
    if continuum_image is not None:
        x, y = (np.array([row[axis] for row in rows]) for axis in "xy")
        for row, level in zip(rows, continuum_at(continuum_image, geometry, x, y), strict=True):
            row["continuum_level"] = level
    rows = [row | optical_depths(row, geometry.is_hi) for row in rows]
    names = [*ABSORPTION_COLUMNS, *(f"{name}_err" for name in ABSORPTION_COLUMNS)]
    values = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
    values["id"], values["source"] = np.arange(1, len(rows) + 1), np.zeros(len(rows))
    to_sky = np.full((2, 2), np.nan) if geometry.arcsec_per_pixel is None else geometry.arcsec_per_pixel
    values["east_err"], values["north_err"] = np.sqrt(
        to_sky**2 @ np.array([values["x_err"], values["y_err"]]) ** 2
    )
    values |= sky_values(values, geometry) | (spectral_values(values, geometry) if rows else {})
    units = dict.fromkeys(("depth", "continuum_level"), geometry.unit)
    units["flux"] = getattr(flux_scale(geometry), "unit", u.Jy * u.Hz)
    return build_table(values, ABSORPTION_COLUMNS, frames_of(geometry), units, sky_names(geometry))

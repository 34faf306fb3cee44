"""Add simulated sources to a cube, search it again, and see which are found."""

import logging
import os
from functools import partial
from typing import Any, Unpack

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import MaskedColumn, Table
from scipy import special
from tqdm.auto import tqdm

from cubeflow.analysis.completeness.added import PROBES, with_light
from cubeflow.analysis.completeness.placing import deal, free_places, is_free
from cubeflow.analysis.completeness.recovery import PROPERTIES, Completeness
from cubeflow.analysis.completeness.selection import depth_tables, noise_at
from cubeflow.analysis.scoring.score_setup import listed
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import with_keywords
from cubeflow.core.pixel_columns import shifted
from cubeflow.core.quantities import positive
from cubeflow.detection.finder import SEED_RELIABILITY
from cubeflow.detection.pairing import pair
from cubeflow.detection.probes import Probes, Range, Ranges
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.radio.noise.weights import noise_pattern
from cubeflow.run.find import find
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder.files import RECORD
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.job import PathLike
from cubeflow.run.result import Result
from cubeflow.run.settings import APPLIED_TO_CUBE, OPTIONS, changed, read_settings, reading

log = logging.getLogger("cubeflow")
MOST_SOURCES = 100_000
_SAME_PLACE = np.array(2.0), np.array(3.0)  # pixels and channels
_SURE = 0.99


@with_keywords(FindOptions)
def inject(
    cube: Any,
    output: PathLike | None = None,
    *,
    count: int = 300,
    flux_range: Any = None,
    width_range: Any = None,
    size_range: Any = None,
    population: Any = None,
    seed: int = 0,
    store: PathLike | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Unpack[FindOptions],
) -> Completeness:
    """Measure a search's completeness and bias on your own cube, which is not changed.

    The cube is searched as it is, and then with as many sources at a time as fit without crowding it.

    Parameters
    ----------
    cube : path or cube
        Or a run's folder, whose search is repeated with its settings.
    output : path, optional
        A folder for the tables and the plot; it may be a run's own. Without it, nothing is written.
    count : int
        How many sources to add in all.
    flux_range : (low, high), optional
        In Jy Hz, or 10⁻²⁰ erg/s/cm² for an optical cube, unless they have a unit. Fluxes are even in their
        logarithm; by default around the limit that the noise implies.
    width_range, size_range : (low, high), optional
        In km/s and arcsec, likewise. By default HI discs follow the relations of `population`.
    population : Population or str, optional
        For an optical cube, the kind of source: "line", "lya" or "oii".
    seed : int
    store, config, overwrite, progress, **options
        As for `find`.

    Returns
    -------
    Completeness

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((100, 64, 64), 0)
    >>> cubeflow.inject(cube, count=2, flux_range=(200, 300), networks=False, progress=False)
    <Completeness: 2 of 2 sources found>
    """
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SOURCES:
        raise CubeflowError(f"count must be from 1 to {MOST_SOURCES:,}, not {count!r}")
    source, given, start = _search_of(cube, dict(options))
    settings = read_settings(given, config)
    geometry = Geometry.of(open_cube(source, **reading(settings)))
    kind = PROBES[geometry.domain]
    ranges = Ranges(
        _range(flux_range, kind.flux_unit, "flux_range"),
        _range(width_range, u.km / u.s, "width_range"),
        _range(size_range, u.arcsec, "size_range"),
    )
    try:
        kind.check(geometry, ranges, population)
    except CubeflowError as error:
        raise error.about(source) from None
    if output is not None:
        Completeness.prepare(output, overwrite)

    cut = settings["min_reliability"]
    chosen = changed(settings)
    chosen["min_reliability"] = min(cut, SEED_RELIABILITY)
    plain = find(source, store=store, overwrite=overwrite, progress=progress, **chosen)
    start, (plain,) = np.add(start, plain.start), plain.by_cube
    before, rng = kind.detections(plain), np.random.default_rng(seed)
    cube, free = plain.cube, partial(is_free, plain.cube, partial(kind.taken, plain, cut))
    places = free_places(cube.shape, free, count, rng)

    def draw() -> Probes:
        """The same sources each time, since only a source's channel bears on its shape."""
        return kind(plain, places, ranges, population, np.random.default_rng([seed, 1]))

    rounds, probes = deal(places, draw().extent, cube.shape, free, rng), draw()
    log.info("adding %d sources, in %d more search%s", count, len(rounds), "es" * (len(rounds) > 1))
    again = _once_opened(chosen)
    table = probes.truth
    table["round"], table["found"], table["merged"] = 0, False, False
    for name in ("reliability", *(f"measured_{key}" for key in PROPERTIES)):
        unit = table[name.removeprefix("measured_")].unit if name != "reliability" else None
        table[name] = MaskedColumn(np.zeros(count), mask=True, unit=unit)
    for number, rows in enumerate(tqdm(rounds, "inject", unit="search", disable=not progress), 1):
        run = _quiet_find(with_light(cube, probes.light(rows)), again)
        table["round"][rows] = number
        _record(probes, rows, before, kind.detections(run), cut)
        table["merged"][rows] = ~table["found"][rows] & kind.taken(run, _SURE, places[rows])
    more: dict[str, Any] = {"min_reliability": cut, "method": settings["method"], "seed": int(seed)}
    if (depth := kind.depth(plain)) is not None:
        table["noise"], more = noise_at(depth, places), more | depth_tables(depth)
    result = Completeness.of(shifted(table, start), **more)
    if output is not None:
        result.save(output, overwrite=overwrite)
    return result


def _search_of(source: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any], Any]:
    """The cube, the options, and where any region starts. Options that are given outrank a run's own."""
    source = Location(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(source, Location) or not (source / RECORD).is_file():
        return source, options, (0, 0, 0)
    run = open_run(source)
    if run.runs is not None:
        raise CubeflowError(f"{source} joins several cubes: give the run of one of them")
    if run.cube is None:
        raise CubeflowError(f"{source}: {run.absent}; give the cube itself, with the options of the search")
    stored = {
        name: value.get("path", value) if isinstance(value, dict) else value
        for name, value in run.record["settings"].items()
        if name in OPTIONS and name not in ("scheduler", "workers")
    }
    return run.cube, _once_opened(changed(stored)) | options, run.start


def _once_opened(options: dict[str, Any]) -> dict[str, Any]:
    """The options that repeat a search on its `Result.cube`, which is cut, flagged and divided already."""
    options = options | noise_pattern(options)
    return {name: value for name, value in options.items() if name not in (*APPLIED_TO_CUBE, "noise_cube")}


def _range(ends: Any, unit: Any, name: str) -> Range:
    if ends is None:
        return None
    values = [positive(end, unit, name) for end in listed(ends)]
    if len(values) != 2 or values[0] > values[1]:
        raise CubeflowError(f"{name} must be LOW,HIGH, not {ends!r}")
    return values[0], values[1]


def _quiet_find(cube: xr.DataArray, options: dict[str, Any]) -> Result:
    """Search without warnings, which the first search of this cube has already given."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return find(cube, progress=False, **options)
    finally:
        log.setLevel(level)


def _points(table: Table) -> np.ndarray:
    return np.column_stack([np.ma.filled(table[axis], np.nan) for axis in "zyx"])


def _record(probes: Probes, rows: np.ndarray, before: Table, after: Table, cut: float) -> None:
    """Enter in the truth what one search found of these `rows`. What was listed `before` does not count."""
    table, reach = probes.truth, (probes.reach_pixels[rows], probes.reach_channels[rows])
    places, old = _points(table[rows]), np.asarray(before["reliability"], float)
    earlier, _ = pair(_points(after), _points(before), *_SAME_PLACE)
    earlier = np.append(old, np.nan)[earlier]  # each detection's reliability in the first search
    _, near = pair(_points(after), places, *reach)
    new = np.asarray(after["reliability"], float)
    after["reliability"] = special.expit(
        special.logit(new) - _crowding(old, new, np.where(near, np.nan, earlier))
    )
    after = after[(after["reliability"] >= cut) & ~(earlier >= cut)]
    partner, _ = pair(_points(after), places, *reach)
    found, after = rows[partner[partner >= 0]], after[partner >= 0]
    table["found"][found], table["reliability"][found] = True, after["reliability"]
    for name in PROPERTIES:
        table[f"measured_{name}"][found] = after[name]


def _crowding(old: np.ndarray, new: np.ndarray, earlier: np.ndarray) -> float:
    """The log odds that every detection gains because the added sources make sources seem common.

    A finder's odds go as the number of sources that it believes the cube to hold. The cube's own marginal
    detections, where it has some, show that gain directly.
    """
    marginal = (np.maximum(new, earlier) < 0.99) & (np.minimum(new, earlier) > 0)
    gains = special.logit(new[marginal]) - special.logit(earlier[marginal])
    return float(np.median([np.log((0.5 + new.sum()) / (0.5 + old.sum())), *gains]))

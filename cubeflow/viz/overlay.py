"""A radio source's contours on the user's image of the sky."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from matplotlib.patches import Ellipse
from tqdm import tqdm

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.sky_columns import sky_to_pixels
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import unit_label
from cubeflow.io.figure import Plot
from cubeflow.io.sky_image import SkyImage
from cubeflow.radio.products.detection import Detection
from cubeflow.run.folder.outputs import chosen, destination, result_of, whole_folder, written
from cubeflow.run.result import Result
from cubeflow.viz.panels import sky_panel

log = logging.getLogger("cubeflow")
_MOST_PIXELS = 900  # along a side of the resampled image
_LOWEST_SNR = 3
_CONTOUR, _COUNTERPART = "#0072b2", "#d55e00"


def finer_grid(wcs: WCS, shape: tuple[int, ...], arcsec: float, most: int = _MOST_PIXELS) -> tuple[Any, ...]:
    """The WCS and the shape of a map whose pixels are divided to about `arcsec`, and the factor."""
    coarse = 3600 * np.sqrt(proj_plane_pixel_area(wcs.celestial))
    factor = int(np.clip(round(coarse / arcsec), 1, max(most // max(shape), 1)))
    fine = wcs.celestial.deepcopy()
    fine.wcs.crpix = (fine.wcs.crpix - 0.5) * factor + 0.5
    fine.wcs.cdelt = fine.wcs.cdelt / factor
    return fine, (shape[0] * factor, shape[1] * factor), factor


def stretched(image: np.ndarray) -> np.ndarray:
    """From 0 to 1: linear near the sky's noise, and logarithmic far above it."""
    if not len(known := image[np.isfinite(image)]):
        return image
    low, sky, top = np.percentile(known, [16, 50, 99.9])
    noise = sky - low or (top - sky) / 100 or 1.0
    low, top = np.arcsinh([-0.5, max((top - sky) / (3 * noise), 3)])
    return np.clip((np.arcsinh((image - sky) / (3 * noise)) - low) / (top - low), 0, 1)


def contour_levels(moment0: np.ndarray, error: np.ndarray) -> np.ndarray:
    """From three times the typical error, doubling up to the peak. A fainter source gets half its peak."""
    known = np.isfinite(moment0) & (error > 0)
    if not known.any() or (peak := moment0[known].max()) <= 0:
        return np.zeros(0)
    lowest = min(_LOWEST_SNR * np.median(error[known]), peak / 2)
    return lowest * 2.0 ** np.arange(int(np.log2(peak / lowest)) + 1)


def plot_overlay(source: Detection | Result, image: Any, path: Any = None, *, levels: Any = None) -> Plot:
    """Draw a radio source's moment 0 as contours on an image, with the beam and any counterpart.

    Parameters
    ----------
    source : Detection or Result
        From `Result.source`; or the result of one cube, for all its sources in one figure.
    image : path, URL, image HDU or (array, WCS)
        In any frame, projection and pixel size. Several bands are averaged.
    path : path, optional
        Where to save the figure; its suffix gives the format.
    levels : sequence of float, optional
        In cm⁻² for HI, and otherwise in the unit of moment 0. By default they start at three times the
        typical error, and double.

    Returns
    -------
    Plot
    """
    if (figure := _overlay(source, SkyImage.open(image), _checked(levels))) is None:
        raise CubeflowError("the image does not reach the source")
    return figure.saved(path)


def write_overlays(
    run: Any,
    image: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    levels: Any = None,
    format: str = "png",
    field: bool = False,
    ids: Sequence[int | str] | None = None,
    marks: Any = None,
    only_accepted: bool = False,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path | str:
    """Save `plot_overlay` for each source of a radio run that lies on an image, without the background.

    Parameters
    ----------
    run : Result or path
    image, levels
        As for `plot_overlay`.
    output : path, optional
        A folder; by default `overlays` in the run's.
    format : {"png", "pdf", "svg"}
    field : bool
        Draw all the sources of a cube in one figure, `field.png`, in place of a figure for each.
    ids, marks, only_accepted, cube, overwrite, progress
        As for `write_products`.

    Returns
    -------
    pathlib.Path
        The folder; a URL stays text.
    """
    if format not in ("png", "pdf", "svg"):
        raise CubeflowError(f"format must be png, pdf or svg, not {format!r}")
    result = chosen(result_of(run, cube), marks, only_accepted, ids)
    if result.domain != "radio":
        raise CubeflowError("overlays are for radio runs")
    sky, levels, place = SkyImage.open(image), _checked(levels), destination(result, output, "overlays")
    pattern, hidden = "field(-[^/]*)?" if field else r"source-\d+", None if progress else True
    count, outside = len(result.by_cube) if field else len(result.catalog), 0
    with whole_folder(result, place, rf"{pattern}\.{format}", overwrite) as scratch:
        for name, source in tqdm(_subjects(result, field), "overlays", count, False, disable=hidden, delay=1):
            if (figure := _overlay(source, sky, levels)) is None:
                outside += 1
            else:
                figure.saved(scratch / f"{name}.{format}")
        if outside and outside == count:
            raise CubeflowError("no source lies on the image").about(image)
    if outside:
        log.info("%d of the %d %s lie outside the image", outside, count, "fields" if field else "sources")
    return written(place)


def _subjects(result: Result, field: bool) -> Iterator[tuple[str, Detection | Result]]:
    """What to draw, each with the name of its file."""
    for member in result.by_cube:
        if field:
            is_joint = "cube_id" in member.catalog.colnames
            yield (f"field-{member.catalog['cube'][0]}" if is_joint else "field"), member
            continue
        maker = member.product_maker(subtract=True)
        for row in member.catalog:
            yield f"source-{row['id']:05d}", Detection(row, maker, maker.cut(member.catalog[[row.index]]))


def _checked(levels: Any) -> np.ndarray | None:
    """The user's contour levels, rising."""
    if levels is None:
        return None
    try:
        numbers = np.unique(np.array(levels.split(",") if isinstance(levels, str) else levels, float))
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if not len(numbers) or not np.isfinite(numbers).all():
        raise CubeflowError(f"levels must be numbers such as 100,200,400, not {levels!r}")
    return numbers


def _overlay(source: Detection | Result, sky: SkyImage, levels: np.ndarray | None) -> Plot | None:
    """None if the image does not reach the source."""
    if isinstance(source, Detection):
        maps, geometry, rows = (
            source.moments,
            Geometry.of(source.cubelet),
            source.row.table[[source.row.index]],
        )
        title = f"{source.row['id']}: {source.row['name']}"
    elif isinstance(source, Result) and source.domain == "radio":
        maps, geometry, rows, title = source.moments(subtract=True), source.geometry, source.catalog, ""
    else:
        raise CubeflowError("overlays are for radio runs")
    if not geometry.wcs.has_celestial:
        raise CubeflowError("an overlay needs a cube with sky coordinates")
    shown, wcs = maps.get("column_density", maps["moment0"]), geometry.wcs.celestial
    moment0, error = shown.values, abs(shown / maps["snr"]).values
    if (image := sky.on(*finer_grid(wcs, moment0.shape, sky.pixel_arcsec)[:2])) is None:
        return None
    figure = Plot((6.4, 1.2 + 5.5 * min(moment0.shape[0] / moment0.shape[1], 1.5)), layout="constrained")
    panel = sky_panel(figure, 111, wcs, "")
    panel.set_title(title, parse_math=False)
    extent = (-0.5, moment0.shape[1] - 0.5, -0.5, moment0.shape[0] - 0.5)
    panel.imshow(stretched(image), origin="lower", extent=extent, cmap="gray_r", vmin=0, vmax=1)
    if len(levels := contour_levels(moment0, error) if levels is None else levels):
        panel.contour(np.nan_to_num(moment0), levels, colors=_CONTOUR, linewidths=1)
        text = ", ".join(f"{level:.3g}" for level in levels)
        unit = "cm⁻²" if shown.name == "column_density" else unit_label(shown.units)
        figure.supxlabel(f"Contours at {text} {unit}", size="small", wrap=True)
    if geometry.beam_covariance is not None:
        variances, directions = np.linalg.eigh(geometry.beam_covariance)
        (minor, major), angle = FWHM * np.sqrt(variances), np.degrees(np.arctan2(*directions[:, 1]))
        beam = Ellipse((0.7 * major,) * 2, major, minor, angle=angle, color=_CONTOUR, fill=False, hatch="///")
        panel.add_patch(beam)
    if isinstance(source, Result):
        for row in source.by_cube[0].catalog:
            place = row["x"], row["y"]
            panel.annotate(
                row["id"], place, (9, 9), textcoords="offset points", color=_COUNTERPART, weight="bold"
            )
    _mark_counterparts(panel, rows, geometry)
    return figure


def _mark_counterparts(panel: Any, rows: Table, geometry: Geometry) -> None:
    from astropy.coordinates import SkyCoord  # slow to import

    ra, dec = (column(rows, f"counterpart_{name}") for name in ("ra", "dec"))
    if np.isfinite(ra + dec).any():
        x, y = sky_to_pixels(geometry, SkyCoord(ra, dec, unit="deg"))
        panel.plot(x, y, "+", color=_COUNTERPART, markersize=12, scalex=False, scaley=False)

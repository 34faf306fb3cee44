"""Areas from files and objects: regions, lists of positions, and cubes or images of flags."""

import logging
import re
from contextlib import suppress
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.column_names import columns_of, known_as, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import to_runs
from cubeflow.core.sky_columns import sky_names
from cubeflow.io.cube import open_cube
from cubeflow.io.fits.reader import read_image
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import as_table, locate_sources
from cubeflow.io.tables.read import MOST_MB
from cubeflow.io.tables.text import is_workbook, lines_of, read_content
from cubeflow.run.region.areas import boxes_of, circles
from cubeflow.run.region.region_files import area_of_regions, regions_in
from cubeflow.transforms.given_masks import read_masks

_BEAMS = 2  # the default radius, in FWHM, which holds a point source that is 10⁴ times the noise
_ANGLE = r"[-+]?\d+(?:[ :hd]\d\d?[ :m]\d\d?)?\.?\d*s?"  # in degrees, or sexagesimal
_BARE_POSITION = re.compile(rf"({_ANGLE})[\s,;]+({_ANGLE})[\s,;]*(#.*)?")
log = logging.getLogger("cubeflow")


def area_of_shapes(source: Any, cube: Any, radius: Any) -> np.ndarray:
    """The boxes of a file, a table, a cube of flags, or the `regions` library's objects.

    `radius` is that of the circles around positions.
    """
    geometry = Geometry.of(cube)
    around = partial(_of_list, geometry=geometry, radius=radius)
    if type(source).__module__.startswith("regions."):
        return area_of_regions(getattr(source, "regions", [source]), geometry, around)
    if not isinstance(source, Location):
        is_array = not hasattr(source, "columns") and np.ndim(source) > 1
        return _of_flags(source, cube) if is_array else around(as_table(source))
    if not source.exists():
        raise CubeflowError("it is neither a file nor ranges such as z=10..20")
    if (flags := _image_or_cube(source)) is not None:
        return _of_flags(flags, cube)
    content = read_content(source, MOST_MB) if source.is_file() else b""
    is_text = not (is_workbook(content) or content.startswith(b"SIMPLE  ="))
    lines = [line.strip() for line in lines_of(content)] if is_text else []
    if (regions := regions_in("\n".join(lines))) is not None:
        return area_of_regions(regions, geometry, around)
    return around(_bare_positions(lines, geometry) or as_table(source))


def _bare_positions(lines: list[str], geometry: Geometry) -> Table | None:
    """Two columns with no heading, as in SoFiA's flag.catalog, are angles in the cube's frame."""
    remarks = [re.findall(r"\w+", line) for line in lines if line.startswith("#")]
    rows = [_BARE_POSITION.fullmatch(line) for line in lines if line.strip(",;")[:1] not in "#"]
    if not rows or not all(rows) or any(len(words) == 2 and all(map(known_as, words)) for words in remarks):
        return None
    places = [(row[1], row[2]) for row in rows if row]
    return Table(rows=places, names=sky_names(geometry), meta={"sky_frame": geometry.sky_frame})


def _image_or_cube(path: Location) -> Any:
    """None if the file is neither."""
    with suppress(CubeflowError):
        image = read_image(path)
        return open_cube(path) if image is None else image[0]
    return None


def _of_flags(flags: Any, cube: Any) -> np.ndarray:
    """Where an image or a cube is neither zero nor blank."""
    if np.ndim(flags) > 2:
        return boxes_of(read_masks(cube, abs(open_cube(flags)) > 0, split=False).runs)
    if np.shape(flags) != cube.shape[1:]:
        raise CubeflowError(f"it has shape {np.shape(flags)}, and a plane of the cube {cube.shape[1:]}")
    return boxes_of(to_runs(abs(np.asarray(flags, float))[None] > 0, (0, 0, 0)), (0, len(cube)))


def _of_list(table: Table, geometry: Geometry, radius: Any) -> np.ndarray:
    columns = columns_of(table)
    places = Table({name: columns[name] for name in ("ra", "dec", "l", "b", "x", "y") if name in columns})
    if not places.colnames:
        raise CubeflowError(f"a list needs ra and dec, l and b, or x and y; this has {table.colnames}")
    places.meta = {**table.meta, "placed": True}
    located = locate_sources(places, geometry, spectral=False)
    if gaps := np.isnan(located["x"] + located["y"]).sum():
        log.warning("%d of the list's %d rows have no position on this side of the sky", gaps, len(table))
    radii = np.full(len(table), _radius_pixels(radius, geometry))
    if radius is None and "radius" in columns:
        unit = u.pix if columns["radius"].unit == u.pix else u.arcsec
        own = numbers_in(columns["radius"], "radius", unit, gaps=True) * _radius_pixels(1 * unit, geometry)
        radii = np.where(own >= 0, own, radii)
    if np.isnan(radii).any():
        raise CubeflowError(
            "the cube has no beam or seeing, or no pixel size: give --flag-radius, such as 5pix"
        )
    return circles(np.asarray(located["x"]), np.asarray(located["y"]), radii, geometry.shape)


def beam_pixels(geometry: Geometry) -> float:
    """The FWHM of the beam, or of the seeing at the start of the band; NaN if the header has neither."""
    if geometry.seeing is not None:
        return float(geometry.seeing.fwhm(geometry.wavelength(0)) / _pixel_arcsec(geometry))
    return (
        np.nan if geometry.beams is None else float(np.median(geometry.beams[:, 0]) / _pixel_arcsec(geometry))
    )


def _pixel_arcsec(geometry: Geometry) -> float:
    return np.nan if (matrix := geometry.arcsec_per_pixel) is None else np.sqrt(abs(np.linalg.det(matrix)))


def _radius_pixels(radius: Any, geometry: Geometry) -> float:
    """NaN if it cannot be known."""
    if radius is None:
        return _BEAMS * beam_pixels(geometry)
    pixel = _pixel_arcsec(geometry)
    try:
        is_pixels = u.Quantity(radius).unit == u.pix
        pixels = u.Quantity(radius, u.pix).value if is_pixels else u.Quantity(radius, u.arcsec).value / pixel
    except (TypeError, ValueError):
        pixels = -1
    if pixels < 0 or np.isinf(pixels):
        raise CubeflowError(
            f"flag_radius must be an angle or pixels, such as 30arcsec or 5pix, not {radius!r}"
        )
    return float(pixels)

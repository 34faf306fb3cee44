"""Areas from DS9's and CASA's region files, from lists of positions, and from cubes or images of flags."""

import re
import warnings
from contextlib import suppress
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.column_names import columns_of, numbers_in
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
from cubeflow.run.region.areas import NOWHERE, boxes_of, boxes_where, circles, clipped
from cubeflow.run.region.ranges import area_of_ranges
from cubeflow.transforms.given_masks import read_masks

_BEAMS = 2  # the default radius, in FWHM, which holds a point source that is 10⁴ times the noise
_REGION_FILES = {
    "crtf": re.compile(r"^#CRTF|^[-+]?\s*(circle|ellipse|\w*box|poly|annulus)\s*\[\[", re.I | re.M),
    "ds9": re.compile(
        r"^# Region file|(^|;)\s*[-+]?(circle|ellipse|box|polygon|annulus|point)[( ]+[-+\d]", re.I | re.M
    ),
}
_WITHOUT_ANGLE = re.compile(r"((?:box|ellipse)\((?:[^,()]+,){3}[^,()]+)\)", re.I)  # DS9 allows that
_BARE_POSITION = re.compile(r"\s*([-+]?\d+\.\d*)[\s,;]+([-+]?\d+\.?\d*)[\s,;]*(#.*)?")


def area_of_shapes(source: Any, cube: Any, radius: Any) -> np.ndarray:
    """The boxes of a file, a table, a cube of flags, or the `regions` library's objects.

    `radius` is that of the circles around positions.
    """
    geometry = Geometry.of(cube)
    if type(source).__module__.startswith("regions."):
        return _of_regions(getattr(source, "regions", [source]), geometry, radius)
    if not isinstance(source, Location):
        is_array = not isinstance(source, Table) and not hasattr(source, "columns") and np.ndim(source) > 1
        return _of_flags(source, cube) if is_array else _of_list(as_table(source), geometry, radius)
    if not source.exists():
        raise CubeflowError("it is neither a file nor ranges such as z=10..20")
    if (flags := _image_or_cube(source)) is not None:
        return _of_flags(flags, cube)
    content = read_content(source, MOST_MB) if source.is_file() else b""
    lines = [] if is_workbook(content) or content.startswith(b"SIMPLE  =") else lines_of(content)
    text = "\n".join(line.strip() for line in lines)
    for kind, pattern in _REGION_FILES.items():
        if pattern.search(text):
            return _of_regions(_parse(text, kind), geometry, radius)
    rows = [_BARE_POSITION.fullmatch(line) for line in text.split("\n") if line.strip(",;")[:1] not in "#"]
    if rows and all(rows):  # as in SoFiA's flag.catalog, which has no heading
        table = Table(rows=[(float(row[1]), float(row[2])) for row in rows if row], names=sky_names(geometry))
        table.meta["sky_frame"] = geometry.sky_frame
        return _of_list(table, geometry, radius)
    return _of_list(as_table(source), geometry, radius)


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


def _radius_pixels(radius: Any, geometry: Geometry) -> float:
    """NaN if it cannot be known."""
    matrix = geometry.arcsec_per_pixel
    pixel = np.nan if matrix is None else np.sqrt(abs(np.linalg.det(matrix)))
    if radius is None and geometry.seeing is not None:
        return float(_BEAMS * geometry.seeing.fwhm(geometry.wavelength(0)) / pixel)
    if radius is None:
        return np.nan if geometry.beams is None else float(_BEAMS * np.median(geometry.beams[:, 0]) / pixel)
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


def _parse(text: str, kind: str) -> list[Any]:
    """The library passes over what it cannot read with a warning. That would leave an area unflagged."""
    from regions import Regions  # slow to import

    if kind == "ds9":  # DS9 takes pixels unless told otherwise, and a cube's physical pixels are its own
        text = "image\n" + re.sub(r"(?im)^physical\b", "image", text)
        text = _WITHOUT_ANGLE.sub(r"\1,0)", text)
    elif not text.startswith("#CRTF"):
        text = "#CRTFv0\n" + text
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            return list(Regions.parse(text, format=kind))
    except Exception as error:  # its parsers raise many kinds
        cause = str(error).partition("\n")[0].removesuffix(", skipping.")
        raise CubeflowError(f"not a {kind.upper()} region file that can be read: {cause}") from None


def _of_regions(regions: list[Any], geometry: Geometry, radius: Any) -> np.ndarray:
    """The pixels whose centres are in any region, and in none that is marked as excluded."""
    from regions import LinePixelRegion, PixCoord, PointPixelRegion, SkyRegion, TextPixelRegion

    if not geometry.wcs.has_celestial and any(isinstance(each, SkyRegion) for each in regions):
        raise CubeflowError("the cube has no sky coordinates: save the regions in image coordinates")
    shapes = [
        each.to_pixel(geometry.wcs.celestial) if isinstance(each, SkyRegion) else each.copy()
        for each in regions
    ]
    shapes = [each for each in shapes if not isinstance(each, TextPixelRegion | LinePixelRegion)]
    if not shapes:
        raise CubeflowError("it holds no region that has an area")
    holes = [each for each in shapes if not each.meta.pop("include", True)]
    shapes, whole = [each for each in shapes if id(each) not in map(id, holes)], Box.whole(geometry.shape)

    def area(shape: Any, box: Box) -> np.ndarray:
        def is_inside(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            inside = np.ones(x.shape, bool) if shape is None else shape.contains(PixCoord(x, y))
            return inside & ~np.any([hole.contains(PixCoord(x, y)) for hole in holes], axis=0)

        return boxes_where(is_inside, box)

    boxes = [NOWHERE if shapes else area(None, whole)]
    for shape in shapes:
        if isinstance(shape, PointPixelRegion):
            boxes.append(_of_list(Table({"x": [shape.center.x], "y": [shape.center.y]}), geometry, radius))
        elif np.isfinite(shape.area):  # it is not on the far side of the sky
            edges = shape.bounding_box
            around = Box.of((0, edges.iymin, edges.ixmin), (whole.stop[0], edges.iymax, edges.ixmax))
            found = area(shape, around.clip(whole))
            for band in _bands(shape.meta.get("range"), geometry):
                boxes.append(clipped(found, Box.of(*band)))
    return np.concatenate(boxes)


def _bands(ends: Any, geometry: Geometry) -> np.ndarray:
    """The box of the channels to which a CASA region is limited, or none if they miss the cube."""
    if ends is None:
        return np.array([Box.whole(geometry.shape)])
    name = {"frequency": "freq", "speed": "velocity"}.get(str(ends[0].unit.physical_type).split("/")[0], "z")
    return area_of_ranges({name: [end if name != "z" else end.value for end in ends]}, geometry)

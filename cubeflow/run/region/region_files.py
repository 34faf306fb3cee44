"""Areas from the region files of DS9 and CASA, and from the `regions` library's objects."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.run.region.areas import NOWHERE, boxes_where, clipped
from cubeflow.run.region.ranges import area_of_ranges

_REGION_FILES = {
    "crtf": re.compile(r"^#CRTF|^[-+]?\s*(circle|ellipse|\w*box|poly|annulus)\s*\[\[", re.I | re.M),
    "ds9": re.compile(
        r"^# Region file|(^|;)\s*[-+]?(circle|ellipse|box|polygon|annulus|point)[( ]+[-+\d]", re.I | re.M
    ),
}
_WITHOUT_ANGLE = re.compile(r"((?:box|ellipse)\((?:[^,()]+,){3}[^,()]+)\)", re.I)  # DS9 allows that


def regions_in(text: str) -> list[Any] | None:
    """None if the text is no region file."""
    return next((_parse(text, kind) for kind, pattern in _REGION_FILES.items() if pattern.search(text)), None)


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


def area_of_regions(
    regions: list[Any], geometry: Geometry, around: Callable[[Table], np.ndarray]
) -> np.ndarray:
    """The pixels whose centres are in any region, and in none that is marked as excluded.

    `around` gives the area of the points in a table.
    """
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
            boxes.append(around(Table({"x": [shape.center.x], "y": [shape.center.y]})))
        elif np.isfinite(shape.area):  # it is not on the far side of the sky
            edges = shape.bounding_box
            bounds = Box.of((0, edges.iymin, edges.ixmin), (whole.stop[0], edges.iymax, edges.ixmax))
            found = area(shape, bounds.clip(whole))
            for band in _bands(shape.meta.get("range"), geometry):
                boxes.append(clipped(found, Box.of(*band)))
    return np.concatenate(boxes)


def _bands(ends: Any, geometry: Geometry) -> np.ndarray:
    """The box of the channels to which a CASA region is limited, or none if they miss the cube."""
    if ends is None:
        return np.array([Box.whole(geometry.shape)])
    name = {"frequency": "freq", "speed": "velocity"}.get(str(ends[0].unit.physical_type).split("/")[0], "z")
    return area_of_ranges({name: [end if name != "z" else end.value for end in ends]}, geometry)

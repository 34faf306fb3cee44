"""Where a view's maps lie on the sky, and the map of the whole field."""

from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_positions import column
from cubeflow.io.sky_image import SkyImage
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.viz.overlay import finer_grid, stretched
from cubeflow.viz.report.packing import Rounded, bins_for, short


def frames_of(geometry: Geometry, table: Table) -> list[dict[str, Any]]:
    """For each row: its `centre` in pixels, and the `matrix` from (x, y) to (east, north) in arcsec."""
    x, y, z = (column(table, axis) for axis in "xyz")
    matrices = geometry.sky_matrices(x, y) if geometry.wcs.has_celestial else [None] * len(table)
    channels = np.nan_to_num(z).round().astype(int).clip(0, geometry.shape[0] - 1)
    return [
        {
            "centre": (x[row], y[row]),
            "matrix": None if matrix is None else short(*matrix.ravel()),
            "beam": None if geometry.beams is None else short(*geometry.beams[channels[row]]),
        }
        for row, matrix in enumerate(matrices)
    ]


def within(frame: dict[str, Any], box: Box) -> dict[str, Any]:
    """A row's frame for maps that cover `box`."""
    centre = short(*np.subtract(frame["centre"], box.start[:0:-1]))
    return frame | {"centre": centre, "width": box.shape[2], "height": box.shape[1]}


def image_map(image: SkyImage, geometry: Geometry, box: Box, side: int) -> dict[str, Any]:
    """The user's image over the sky that `box` covers, with at most `side` pixels along it."""
    wcs = geometry.wcs.celestial.slice(box.slices[1:])
    *grid, finer = finer_grid(wcs, box.shape[1:], image.pixel_arcsec, side)
    if (pixels := image.on(*grid)) is None:
        return {"kind": "optical", "title": "Beyond your image", "image": np.full((1, 1), np.nan)}
    coarser = bins_for(max(pixels.shape), side)
    values = Rounded(stretched(shrink(pixels, (coarser, coarser))), 1 / 64)
    return {"kind": "optical", "title": "Your image", "image": values, "scale": coarser / finer}


def is_upright(geometry: Geometry) -> bool:
    """Whether the pixels run along the sky's axes, to a degree or so."""
    matrix = geometry.arcsec_per_pixel
    return matrix is not None and bool((abs(np.diag(matrix[::-1])) < 0.02 * abs(np.diag(matrix)).min()).all())


def edge_ticks(geometry: Geometry, start: tuple[int, ...]) -> list[list[tuple[float, str]]]:
    """The pixels and the coordinates of a few places along the field's lower edge, and along its left.

    A rotated field has the pixels' numbers instead, which count from `start`.
    """
    _, rows, columns = geometry.shape
    steps = (np.arange(3) + 0.5) / 3
    places = (steps * columns).round(), (steps * rows).round()
    world = places[0] + start[2], places[1] + start[1]
    digits = 0
    if geometry.arcsec_per_pixel is not None and is_upright(geometry):
        wcs = geometry.wcs.celestial
        world = wcs.wcs_pix2world(places[0], 0, 0)[0] % 360, wcs.wcs_pix2world(0, places[1], 0)[1]
        step = min(rows, columns) * np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel))) / 3600 / 3
        digits = max(int(np.ceil(-np.log10(step))) + 1, 0)
    return [
        [
            (at, f"{value:.{digits}f}")
            for at, value in zip(pixels.tolist(), values, strict=True)
            if np.isfinite(value)
        ]
        for pixels, values in zip(places, world, strict=True)
    ]

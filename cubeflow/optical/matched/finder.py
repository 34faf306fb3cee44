"""The default optical finder."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from cubeflow.detection.finder import Accepted, Finder, TemplateOptions

if TYPE_CHECKING:
    import xarray as xr

    from cubeflow.optical.noise.model import OpticalNoise


class OpticalMatched(Finder):
    """Search with a bank of templates."""

    name, domain, options, core_seconds = "matched", "optical", TemplateOptions, 110.0

    def search(
        self, cube: xr.DataArray, noise: OpticalNoise, options: TemplateOptions, accepted: Accepted | None
    ) -> dict[str, Any]:
        from cubeflow.optical.cleaning.star_subtraction import without_stars
        from cubeflow.optical.matched.search import find_lines
        from cubeflow.optical.measure.listing import listed_objects
        from cubeflow.optical.measure.objects import measure_lines

        starless = without_stars(cube, noise)
        peaks = find_lines(cube, starless, threshold=options["threshold"], tile=options["tile"])
        tables = partial(measure_lines, cube, peaks, starless)
        catalog, lines = listed_objects(tables, options["min_reliability"], accepted)
        return {"catalog": catalog, "lines": lines, "peak_snr": peaks.meta["peak_snr"]}

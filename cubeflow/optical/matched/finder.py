"""The default optical finder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cubeflow.detection.finder import Accepted, Finder, TemplateOptions
from cubeflow.optical.redshift.options import RedshiftOptions

if TYPE_CHECKING:
    import xarray as xr

    from cubeflow.core.geometry import Geometry
    from cubeflow.optical.noise.model import OpticalNoise


class OpticalOptions(TemplateOptions, RedshiftOptions, total=False):
    """An optical search"""


class OpticalMatched(Finder):
    """Search with a bank of templates."""

    name, domain, options, core_seconds = "matched", "optical", OpticalOptions, 90.0

    def checked(self, geometry: Geometry, options: OpticalOptions) -> OpticalOptions:
        from cubeflow.optical.redshift.user_prior import read_prior

        read_prior(options)
        return options

    def search(
        self, cube: xr.DataArray, noise: OpticalNoise, options: OpticalOptions, accepted: Accepted | None
    ) -> dict[str, Any]:
        from cubeflow.optical.cleaning.star_subtraction import without_stars
        from cubeflow.optical.listing import listed_sources
        from cubeflow.optical.matched.search import find_lines

        starless = without_stars(cube, noise)
        peaks = find_lines(cube, starless, threshold=options["threshold"], tile=options["tile"])
        return listed_sources(cube, peaks, starless, options, accepted) | {"peak_snr": peaks.meta["peak_snr"]}

"""SELFI's finder and its options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from cubeflow.core.options import Option
from cubeflow.detection.finder import Accepted, Finder, SearchOptions
from cubeflow.optical.redshift.options import RedshiftOptions

if TYPE_CHECKING:
    import xarray as xr

    from cubeflow.core.geometry import Geometry
    from cubeflow.optical.noise.model import OpticalNoise

FALSE_ALARM = 0.04  # above the paper's, since this posterior rejects the noise that is proposed
_RATE = {"gt": 0, "le": 0.5}


class SelfiOptions(SearchOptions, RedshiftOptions, total=False):
    """With --method selfi"""

    false_alarm: Annotated[
        float | None, Option(None, "The share of empty spectra to try.", "P", f"{FALSE_ALARM}", _RATE)
    ]
    false_discovery: Annotated[
        float | None, Option(None, "Instead, the share of those tried that are empty.", "P", limits=_RATE)
    ]
    axes: Annotated[Any, Option(None, "The range of half-light radii, in arcsec.", "MIN,MAX", "0.04,1.5")]
    posterior: Annotated[Literal["lines", "paper"], Option("lines", "The kind of posterior.", "lines|paper")]
    sources: Annotated[Any, Option(None, "A table of sources to start from.", is_path=True)]


class Selfi(Finder):
    """Search by sampling a marked point process."""

    name, domain, options, core_seconds = "selfi", "optical", SelfiOptions, 170.0

    def checked(self, geometry: Geometry, options: SelfiOptions) -> SelfiOptions:
        from cubeflow.optical.redshift.user_prior import read_prior
        from cubeflow.optical.selfi.seeds import read_sources

        read_prior(options)
        return options | {"sources": read_sources(options["sources"], geometry)}

    def search(
        self, cube: xr.DataArray, noise: OpticalNoise, options: SelfiOptions, accepted: Accepted | None
    ) -> dict[str, Any]:
        from cubeflow.optical.selfi.search import search

        return search(cube, noise, options, accepted)

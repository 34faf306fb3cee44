"""LiSA's finder and its options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from cubeflow.core.options import Option
from cubeflow.radio.finder import RadioFinder
from cubeflow.radio.options import RadioOptions

if TYPE_CHECKING:
    import xarray as xr
    from astropy.table import Table

    from cubeflow.radio.noise.model import Noise


class LisaOptions(RadioOptions, total=False):
    """With --method lisa"""

    denoise_k: Annotated[float, Option(5, "The wavelet threshold in σ; 0 for none.", "K", limits={"ge": 0})]
    null_model: Annotated[
        Any, Option(None, "The noise's distribution.", "gauss|landau", "landau, or gauss on raw data")
    ]
    likelihood_threshold: Annotated[
        float | None,
        Option(None, "The likelihood to exceed, in -log10.", "T", "99.7% of noise fails", {"gt": 0}),
    ]
    domains: Annotated[int | None, Option(None, "Parts to cut the sky into.", "N", "from memory", {"ge": 1})]
    border: Annotated[int, Option(0, "Their least overlap.", "PIXELS", "what is needed", {"ge": 0})]


class Lisa(RadioFinder):
    """Search by testing the hypothesis that a stretch of spectrum holds only noise."""

    name, options, core_seconds = "lisa", LisaOptions, 28.0

    def peaks(self, cube: xr.DataArray, noise: Noise, options: LisaOptions) -> Table:
        from cubeflow.radio.lisa.candidates import rate_candidates
        from cubeflow.radio.lisa.search import lisa_candidates

        return rate_candidates(
            cube,
            lisa_candidates(cube, noise, **options),
            noise,
            threshold=options["threshold"],
            min_width=options["min_width"],
            tile=options["tile"],
        )

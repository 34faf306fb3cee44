"""The default radio finder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cubeflow.radio.finder import RadioFinder
from cubeflow.radio.options import RadioOptions

if TYPE_CHECKING:
    import xarray as xr
    from astropy.table import Table

    from cubeflow.engine.stages import Stage
    from cubeflow.radio.noise.model import Noise


class RadioMatched(RadioFinder):
    """Search with a bank of templates."""

    name, core_seconds = "matched", 17.0

    def peaks(self, cube: xr.DataArray, noise: Noise, options: RadioOptions) -> Table:
        from cubeflow.radio.matched.peaks import find_peaks

        return find_peaks(
            cube, noise, threshold=options["threshold"], min_width=options["min_width"], tile=options["tile"]
        )

    def planned_search(self, cube: xr.DataArray, options: RadioOptions) -> Stage | None:
        from cubeflow.engine.stages import first_stage
        from cubeflow.radio.noise.estimate import nominal_noise

        return first_stage(self.peaks, cube, nominal_noise(cube), options)

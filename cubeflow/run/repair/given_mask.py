"""A finder that searches for nothing: it takes the sources in the user's mask."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from cubeflow.core.errors import SettingError
from cubeflow.core.options import Option
from cubeflow.detection.finder import Accepted, Finder
from cubeflow.radio.measure.options import BeamOptions
from cubeflow.radio.options import NoiseOptions

if TYPE_CHECKING:
    import xarray as xr

    from cubeflow.core.geometry import Geometry
    from cubeflow.radio.noise.model import Noise


class MaskOptions(NoiseOptions, BeamOptions, total=False):
    """In place of a search"""

    mask: Annotated[Any, Option(None, "Measure the sources in your own mask, or SoFiA's.", is_path=True)]


class GivenMask(Finder):
    """Each label of the mask is a row's `id`."""

    name, domain, options, core_seconds = "mask", "radio", MaskOptions, 8.0

    def checked(self, geometry: Geometry, options: MaskOptions) -> MaskOptions:
        if options["mask"] is None:
            raise SettingError("--method mask needs a mask (--mask)")
        return options

    def search(
        self, cube: xr.DataArray, noise: Noise, options: MaskOptions, accepted: Accepted | None
    ) -> dict[str, Any]:
        from cubeflow.run.repair.measuring import labelled_masks, measure_masks

        masks = labelled_masks(cube, options["mask"], split=True)
        catalog = measure_masks(cube, masks, noise, options["psf"])
        catalog["id"].description = "The source's value in the mask"
        catalog["snr"].description = "The sum in the mask over its error"
        return {"catalog": catalog, "masks": masks.numbered(catalog["id"])}

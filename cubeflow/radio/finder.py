"""What the radio finders share: each gives peaks, which then become masks and a catalogue."""

from __future__ import annotations

import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from cubeflow.core.errors import SettingError
from cubeflow.detection.finder import SEED_RELIABILITY, Accepted, Finder
from cubeflow.radio.options import RadioOptions

if TYPE_CHECKING:
    import xarray as xr
    from astropy.table import Table

    from cubeflow.core.geometry import Geometry
    from cubeflow.radio.noise.model import Noise


class RadioFinder(Finder):
    """A radio finder has only to give its `peaks`."""

    domain = "radio"
    options: ClassVar[type] = RadioOptions

    @abstractmethod
    def peaks(self, cube: xr.DataArray, noise: Noise, options: Any) -> Table:
        """The peaks of both signs, in a table like that of `find_peaks`."""

    def checked(self, geometry: Geometry, options: RadioOptions) -> RadioOptions:
        from cubeflow.radio.masking.counterparts import locate_positions
        from cubeflow.radio.measure.dirty_beam import read_psf
        from cubeflow.radio.networks.interface import OUTPUTS
        from cubeflow.radio.networks.model_files import load_model

        if options["psf"] is not None:
            read_psf(options["psf"], geometry)
        if (image := options["continuum_image"]) is not None:
            from cubeflow.radio.absorption.optical_depth import continuum_at

            continuum_at(image, geometry, [0], [0])
        options = options | {"positions": locate_positions(options["positions"], geometry)}
        if (folder := options["models"]) is None:
            return options
        if not isinstance(folder, str | os.PathLike):
            raise SettingError(f"models (--models) cannot be {folder!r}: it takes a folder")
        for kind in OUTPUTS:
            load_model(kind, folder)
        return options

    def search(
        self, cube: xr.DataArray, noise: Noise, options: RadioOptions, accepted: Accepted | None
    ) -> dict[str, Any]:
        from cubeflow.radio.absorption.galaxies import link_to_galaxies
        from cubeflow.radio.absorption.search import find_absorption
        from cubeflow.radio.masking.from_peaks import masks_of
        from cubeflow.radio.measure.listing import listed_sources

        peaks = self.peaks(cube, noise, options)
        # A source that was accepted by eye stays however weak it is, so then every seed gets its mask.
        cut = min(options["min_reliability"], 1 if accepted is None else SEED_RELIABILITY)
        # With no name here, the masks that are not listed are freed as soon as they are dropped.
        catalog, masks = listed_sources(
            cube, masks_of(cube, peaks, noise, options | {"min_reliability": cut}), noise, options, accepted
        )
        absorption = find_absorption(
            cube,
            peaks,
            noise,
            galaxies=catalog,
            continuum_image=options["continuum_image"],
            min_reliability=options["min_reliability"],
        )
        link_to_galaxies(absorption, catalog)
        return {"catalog": catalog, "masks": masks, "absorption": absorption}

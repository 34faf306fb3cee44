"""From a radio source's sums to maps, spectra and slices with their units, and to FITS."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.flux import SURFACE_DENSITY, channel_widths, flux_scale
from cubeflow.core.spectral_axis import SpectralAxis
from cubeflow.detection.moment_sums import moment_maps
from cubeflow.io.fits import hdus
from cubeflow.io.fits.hdus import PRODUCTS_VERSION
from cubeflow.radio.measure.profile_fit import fit_profile
from cubeflow.radio.products.place import Place
from cubeflow.radio.products.source_sums import Products

MAP_TYPES = {"moment1": "f8"}  # float32 would round 345 GHz to 30 kHz
_ATOMS = (u.Msun / u.pc**2 / (1.007825 * u.u)).to(u.cm**-2)  # in 1 M☉/pc² of hydrogen


@dataclass(frozen=True)
class Calibration:
    """What all the products of a cube share."""

    headers: hdus.Headers
    axis: SpectralAxis  # of moment 0, spectra and slices
    moment_axis: SpectralAxis  # of moments 1 and 2
    density: np.ndarray  # the flux density of a voxel of value 1, by channel
    density_unit: str | None
    column: np.ndarray | None = None  # likewise the HI column density in cm⁻², if it is known

    @classmethod
    def of(cls, cube: xr.DataArray, velocity: bool | None = False, speed: u.UnitBase = u.km / u.s) -> Self:
        """`velocity` is as for `write_products`."""
        headers = hdus.Headers(cube)
        geometry, z = headers.geometry, np.arange(len(cube))
        axis = moment_axis = SpectralAxis.of(geometry, bool(velocity), speed)
        if (
            velocity is None
            and not axis.unit.is_equivalent(speed)
            and np.isfinite(geometry.frequency_ratio(0))
        ):
            moment_axis = SpectralAxis.of(geometry, True, speed)
        if (scale := flux_scale(geometry)) is None:
            return cls(headers, axis, moment_axis, np.ones(len(z)), headers.unit)
        column = None
        if geometry.is_hi and geometry.arcsec_per_pixel is not None:
            brightness = scale.value / abs(np.linalg.det(geometry.arcsec_per_pixel))
            column = brightness * SURFACE_DENSITY / geometry.frequency_ratio(z) ** 4 * _ATOMS
        density = scale / channel_widths(geometry)
        return cls(headers, axis, moment_axis, density.value, hdus.unit_text(density.unit), column)

    @property
    def map_units(self) -> dict[str, str | None]:
        """Of each map that `maps` gives."""
        unit, along = self.headers.geometry.unit, hdus.unit_text(self.moment_axis.unit)
        total = None if unit is None else hdus.unit_text(unit * self.axis.unit)
        units = dict.fromkeys(("moment0", "moment0_err"), total)
        units |= dict.fromkeys(("moment1", "moment1_err", "moment2", "moment2_err"), along)
        units |= {"peak": self.headers.unit, "snr": None}
        return units if self.column is None else units | {"column_density": "cm-2"}

    @property
    def channels(self) -> np.ndarray:
        """Rows of v, Δv and the column density, for `add_voxels`."""
        column = 0 * self.density if self.column is None else self.column
        return np.array([self.moment_axis.values, self.axis.widths, column])

    def axis_of(self, name: str) -> SpectralAxis:
        """The one on which a map is taken."""
        return self.moment_axis if name.startswith(("moment1", "moment2")) else self.axis

    def maps(self, products: Products) -> dict[str, np.ndarray]:
        """The maps through a source's masks."""
        maps = moment_maps(products.sums)
        return {name: maps[name] for name in self.map_units}

    def spectrum(self, products: Products) -> hdus.Columns:
        """In the mask, and through its outline on the sky, which shows the noise beside the line."""
        place, geometry = products.place, self.headers.geometry
        channels, density = place.box.slices[0], self.density[place.box.slices[0]]
        if geometry.arcsec_per_pixel is not None and self.density_unit != self.headers.unit:
            per_pixel = geometry.unit is not None and geometry.unit.is_equivalent(u.Jy / u.pix)
            density = density * (
                per_pixel or place.step_arcsec**2 / abs(np.linalg.det(geometry.arcsec_per_pixel))
            )
        flux, error, pixels, aperture, aperture_error = products.spectrum
        z, unit = np.arange(channels.start, channels.stop), self.density_unit
        core, fit = place.core.within(place.box)[0], np.zeros(len(z))
        profile = fit_profile((density * flux)[core], (density * error)[core], products.usable, products.lags)
        fit[core] = np.nan if profile is None else profile.curve
        return {
            "z": (z, None, "i4"),
            "spectral": (self.axis.values[channels], hdus.unit_text(self.axis.unit), "f8"),
            "flux_density": (density * flux, unit, "f8"),
            "flux_density_err": (density * error, unit, "f8"),
            "n_pixels": (pixels.astype(int), None, "i4"),
            "aperture": (density * aperture, unit, "f8"),
            "aperture_err": (density * aperture_error, unit, "f8"),
            "fit": (fit, unit, "f8"),
        }

    def write_cubelet(self, file: IO[bytes], place: Place, slabs: Iterator[np.ndarray], **cards: Any) -> None:
        """Append the voxels as they are in the cube."""
        cards = {"BUNIT": self.headers.unit, **self.headers.beam_table} | cards
        hdus.write_slabs(
            file, place.box.shape, "f4", slabs, self.headers.of((1, 2, 3), place.box.start, **cards)
        )

    def write_mask(self, file: IO[bytes], place: Place, label: int = 1, **cards: Any) -> None:
        """Append the source's mask, with the value `label`."""
        slabs, text = (
            (label * place.mask(s) for s in place.slabs),
            self.headers.of((1, 2, 3), place.box.start, **cards),
        )
        hdus.write_slabs(file, place.box.shape, "u1" if label == 1 else "i4", slabs, text)

    def slice_header(self, place: Place, minor: bool, **cards: Any) -> str:
        """Offsets rise toward the position angle PV_PA, which for the major axis is the receding side."""
        on_sky = np.isfinite(place.step_arcsec)
        first = {"CTYPE1": "OFFSET", "CRPIX1": 1.0 - place.offsets[0], "CRVAL1": 0.0}
        first |= {"CDELT1": place.step_arcsec if on_sky else 1.0, "CUNIT1": "arcsec" if on_sky else None}
        first |= {"PV_PA": (place.angle + 90 * minor) % 360, "BUNIT": self.headers.unit}
        return self.headers.of((0, 3), place.box.start, **first | cards)

    def write(self, file: IO[bytes], name: str, products: Products, slabs: Iterator[np.ndarray]) -> None:
        """Everything of one source, with the cubelet first."""
        place, units = products.place, self.map_units
        self.write_cubelet(
            file, place, slabs, EXTNAME="CUBE", OBJECT=name, SOURCEID=place.id, CFFORMAT=PRODUCTS_VERSION
        )
        self.write_mask(file, place, EXTNAME="MASK", OBJECT=name)
        for key, image in self.maps(products).items():
            cards = {"EXTNAME": key.upper(), "BUNIT": units[key], "OBJECT": name}
            cards["SPECTYPE"] = self.axis_of(key).kind
            hdus.write_image(
                file, image, self.headers.of((1, 2), place.box.start, **cards), MAP_TYPES.get(key, "f4")
            )
        self.write_mask(file, replace(place, runs=products.tight), EXTNAME="VELOCITY_MASK", OBJECT=name)
        for minor, (image, _) in enumerate(products.slices):
            text = self.slice_header(place, bool(minor), EXTNAME="PV" + "_MINOR" * minor, OBJECT=name)
            hdus.write_image(file, image, text)
        hdus.write_table(
            file, self.spectrum(products), hdus.cards({"EXTNAME": "SPECTRUM", "SPECTYPE": self.axis.kind})
        )
        if self.headers.beam_table:
            self.headers.write_beams(file, place.box.slices[0])
        self.headers.write_axis_table(file)

"""From a radio source's products to its view: maps, slices and spectra."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.sky_image import SkyImage
from cubeflow.radio.products.calibration import Calibration
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.radio.products.source_sums import Products
from cubeflow.viz import radio_pictures
from cubeflow.viz.overlay import contour_levels
from cubeflow.viz.report import sky
from cubeflow.viz.report.packing import Detail, Rounded, axis_of, bins_for, pack, short

_LEAST_MARGIN = 10  # channels on each side of the line, in the slices


@dataclass(frozen=True)
class RadioViewer:
    """What a task needs to make views. Lists and arrays go by the table's row."""

    calibration: Calibration
    units: tuple[tuple[float, str], ...]  # the factor and the label for voxels, and for spectra
    axes: tuple[SpectralAxis, SpectralAxis]  # velocities if they are known, and the cube's own
    detail: Detail
    image: SkyImage | None
    is_absorption: bool
    is_blind: bool
    frames: list[dict[str, Any]]
    snr: np.ndarray
    channel: np.ndarray
    partners: dict[int, np.ndarray]

    def view(self, products: Products, slabs: Iterator[np.ndarray]) -> str:
        place, detail = products.place, self.detail
        box, core = place.box, place.core
        factor = bins_for(max(box.shape[1:]), detail.side)
        view: dict[str, Any] = {
            "frame": sky.within(self.frames[place.row], box) | {"scale": factor, "pa": round(place.angle, 1)},
            "sign": -1 if self.is_absorption else 1,
            # So many channels together show a faint line.
            "bin": max(round(core.shape[0] / np.clip(1.5 * self.snr[place.row], 6, 100)), 1),
            "outline": shrink(place.outline, (factor, factor)) > 0,
            "maps": self._maps(products, factor),
            "slices": self._slices(products),
            "spectrum": self._spectrum(products),
        }
        if place.row in self.partners:
            runs = self.partners[place.row]
            view["partners"] = shrink(replace(place, runs=runs).outline, (factor, factor)) > 0
        if detail.channels:
            outline = place.outline  # the slabs keep their background
            raw = np.concatenate([np.nansum(slab[:, outline], 1, dtype=float) for slab in slabs])
            view["spectrum"]["raw"] = Rounded.noisy(raw * self._density(products), detail)
        return pack(view)

    def _axis(self, row: int) -> SpectralAxis:
        return self.axes[0].counted_from(self.channel[row]) if self.is_blind else self.axes[0]

    def _maps(self, products: Products, factor: int) -> list[dict[str, Any]]:
        calibration, place = self.calibration, products.place
        summed = products.image * calibration.axis.widths[place.core.slices[0]].mean()
        unit = unit_label(calibration.map_units["moment0"])
        image = Rounded.noisy(shrink(summed, (factor, factor)), self.detail)
        maps = [{"kind": "sum", "title": "Moment 0", "unit": unit, "image": image}]
        if self.image is not None and self.detail.image_side:
            picture = sky.image_map(
                self.image, calibration.headers.geometry, place.box, self.detail.image_side
            )
            maps.append(picture | self._contours(products, factor))
        if self.is_absorption:
            return maps
        velocity, dispersion = radio_pictures.velocity_maps(
            calibration, products, axis := self._axis(place.row)
        )
        for kind, title, values in (
            ("velocity", "Velocity field", velocity),
            ("dispersion", "Dispersion", dispersion),
        ):
            values = shrink(values, (factor, factor))
            maps.append({"kind": kind, "title": title, "unit": unit_label(axis.unit), "image": values})
        return maps

    def _contours(self, products: Products, factor: int) -> dict[str, Any]:
        maps = self.calibration.maps(products)
        levels = short(*contour_levels(maps["moment0"], maps["moment0_err"]))
        return {"contours": shrink(np.nan_to_num(maps["moment0"]), (factor, factor)), "levels": levels}

    def _slices(self, products: Products) -> list[dict[str, Any]]:
        """Along the major axis; and in a detailed view, along the minor."""
        place, side = products.place, self.detail.side
        near = place.core.grow((max(place.core.shape[0] // 2, _LEAST_MARGIN), 0, 0)).clip(place.box)
        channels, (gain, unit) = near.within(place.box)[0], self.units[0]
        factors = bins_for(near.shape[0], 2 * side), bins_for(len(place.offsets), side)
        step = place.step_arcsec if np.isfinite(place.step_arcsec) else 1
        return [
            {
                "pa": round(place.angle + 90 * minor) % 360,
                "image": Rounded.noisy(gain * shrink(values[channels], factors), self.detail),
                "mask": shrink(mask[channels], factors) >= 0.5,
                "first": channels.start,  # of the spectrum's channels
                "bin": factors[0],
                "offsets": short((place.offsets[0] - 0.5) * step, factors[1] * step),  # an edge, and the step
                "unit": unit,
            }
            for minor, (values, mask) in enumerate(products.slices[: 2 if self.detail.channels else 1])
        ]

    def _density(self, products: Products) -> np.ndarray | float:
        """What turns a sum over pixels into the spectrum's unit. An absorber keeps the cube's."""
        if self.is_absorption:
            return self.units[1][0]
        ones = replace(products, spectrum=np.ones_like(products.spectrum))
        return self.units[1][0] * self.calibration.spectrum(ones)["aperture"][0]

    def _spectrum(self, products: Products) -> dict[str, Any]:
        place, axis, own = products.place, self._axis(products.place.row), self.axes[1]
        channels, first = place.box.slices[0], place.box.start[0]
        masked, _, pixels, flux, error = products.spectrum * self._density(products)
        rounded = Rounded.noisy(flux, self.detail._replace(levels=3 * self.detail.levels))
        spectrum = {
            "x": axis_of(axis.values[channels]),
            "label": axis.label,
            "unit": self.units[1][1],
            "flux": rounded,
            "error": Rounded.errors(error),
            "first": first,
            "centre": round(float(self.channel[place.row]) - first, 2),
            "band": [place.core.start[0] - first, place.core.stop[0] - first],
        }
        if own.label != axis.label:
            spectrum["other"] = {"x": axis_of(own.values[channels]), "label": own.label}
        if not self.is_absorption:
            spectrum["masked"] = replace(rounded, values=np.where(pixels, masked, np.nan))
        return spectrum

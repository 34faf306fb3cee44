"""What the report shows of a radio source: maps, slices, channel maps and spectra."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.mask_runs import LEFT, RIGHT, Y
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.sky_image import SkyImage
from cubeflow.radio.products.calibration import Calibration
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.result import Result
from cubeflow.viz import overview, radio_pictures
from cubeflow.viz.overlay import contour_levels
from cubeflow.viz.report import sky
from cubeflow.viz.report.channel_maps import channel_maps
from cubeflow.viz.report.packing import Detail, Rounded, axis_of, bins_for, pack, short

_LEAST_MARGIN = 10  # channels on each side of the line, in the slices


class RadioViews:
    """Those of the sources in one cube: see `CubeViews`."""

    def __init__(self, result: Result, image: SkyImage | None) -> None:
        self.maker = radio_pictures.product_maker(result)
        self.result, self.image, self.geometry = result, image, result.geometry

    def field(self) -> np.ndarray:
        """The masks of the listed sources, darker where they are deeper."""
        masks, (_, rows, columns) = self.maker.masks, self.geometry.shape
        is_listed = np.isin(masks.source + 1, self.result.catalog["id"], kind="table")
        factor = overview.sky_factor((rows, columns))
        starts, size = masks.runs[:, Y] // factor * (columns + 1), bins_for(rows, factor) * (columns + 1)
        opened, closed = (np.bincount(starts + masks.runs[:, end], is_listed, size) for end in (LEFT, RIGHT))
        edges = (opened - closed).reshape(-1, columns + 1)
        depth = np.sqrt(shrink(edges.cumsum(1)[:, :-1], (1, factor)))
        return depth / (1.5 * max(depth.max(), 1))

    def views(self, table: Table, detail: Detail, is_absorption: bool) -> list[str]:
        maker, geometry = self.maker, self.geometry
        if is_absorption:
            maker = replace(maker, masks=_line_masks(table, geometry.shape, geometry.typical_channel_kms))
            table = Table(table, copy=False)
            table["id"] = np.arange(len(table)) + 1
        density_unit = maker.calibration.headers.unit if is_absorption else maker.calibration.density_unit
        viewer = _Viewer(
            calibration=maker.calibration,
            units=(self._shown_unit(maker.calibration.headers.unit), self._shown_unit(density_unit)),
            axes=(SpectralAxis.for_plots(geometry), SpectralAxis.for_plots(geometry, own=True)),
            detail=detail,
            image=self.image,
            is_absorption=is_absorption,
            frames=sky.frames_of(geometry, table),
            snr=np.nan_to_num(column(table, "snr")),
            channel=column(table, "z"),
            partners=self._partners(table),
        )
        views = maker.map("report", viewer.view, table, detail.baseline)
        if not detail.channels:
            return views
        return [
            " ".join(parts)
            for parts in zip(views, channel_maps(maker, table, detail, viewer.units[0]), strict=True)
        ]

    def _shown_unit(self, unit: str | None) -> tuple[float, str]:
        """A factor and a label: mJy in place of Jy, unless the noise is that high."""
        label = unit_label(unit)
        is_faint = label.startswith("Jy") and np.nanmedian(self.maker.noise.channel) < 0.1
        return (1e3, f"m{label}") if is_faint else (1, label)

    def _partners(self, table: Table) -> dict[int, np.ndarray]:
        """By row, the runs of the other sources that were split from the same mask."""
        catalog, masks, found = self.result.catalog, self.maker.masks, {}
        ids, groups = np.asarray(catalog["id"]), column(catalog, "group")
        for row in np.flatnonzero((own := column(table, "group")) > 0).tolist():
            if len(others := ids[(groups == own[row]) & (ids != table["id"][row])]):
                found[row] = np.concatenate([masks.runs[masks.span(number - 1)] for number in others])
        return found


def _line_masks(lines: Table, shape: tuple[int, ...], channel_kms: float) -> Masks:
    """An absorption line has no mask. Its own pixel, over the channels of its w20, stands for one."""
    centres = np.column_stack([column(lines, axis) for axis in "zyx"]).round().astype(int)
    reach = np.nan_to_num(column(lines, "w20") / channel_kms / 2).round().astype(int)
    runs, source = [], []
    for number, (z, y, x) in enumerate(centres.clip(0, np.subtract(shape, 1))):
        for channel in range(max(z - reach[number], 0), min(z + reach[number] + 1, shape[0])):
            runs.append((channel, y, x, x + 1))
            source.append(number)
    return Masks(
        lines, np.array(runs, "int32"), np.array(source), np.zeros(len(runs), bool), np.zeros(0, int)
    )


@dataclass(frozen=True)
class _Viewer:
    """What a task needs to make views. Lists and arrays go by the table's row."""

    calibration: Calibration
    units: tuple[tuple[float, str], ...]  # the factor and the label for voxels, and for spectra
    axes: tuple[SpectralAxis, SpectralAxis]  # velocities if they are known, and the cube's own
    detail: Detail
    image: SkyImage | None
    is_absorption: bool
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
        velocity, dispersion = radio_pictures.velocity_maps(calibration, products, axis := self.axes[0])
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
        place, (axis, own) = products.place, self.axes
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

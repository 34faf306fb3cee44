"""The views of one radio cube's sources and absorption lines."""

from dataclasses import replace

import numpy as np
from astropy.table import Table

from cubeflow.core.mask_runs import LEFT, RIGHT, Y
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.sky_image import SkyImage
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.run.result import Result
from cubeflow.viz import overview, radio_pictures
from cubeflow.viz.report import sky
from cubeflow.viz.report.channel_maps import channel_maps
from cubeflow.viz.report.packing import Detail, bins_for
from cubeflow.viz.report.radio_viewer import RadioViewer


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
        viewer = RadioViewer(
            calibration=maker.calibration,
            units=(self._shown_unit(maker.calibration.headers.unit), self._shown_unit(density_unit)),
            axes=(SpectralAxis.for_plots(geometry), SpectralAxis.for_plots(geometry, own=True)),
            detail=detail,
            image=self.image,
            is_absorption=is_absorption,
            is_blind=overview.is_blind(self.result.catalog),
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

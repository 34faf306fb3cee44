"""Cut products from a searched radio cube: those of each source, and the maps of the whole field."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.cube import DIMS
from cubeflow.core.masks import Masks
from cubeflow.detection.moment_sums import CHANNELS, add_sums, empty_sums, moment_maps
from cubeflow.io.fits.hdus import source_file, write_image
from cubeflow.io.fits.writer import append_cube
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.products.calibration import MAP_TYPES, Calibration
from cubeflow.radio.products.source_sums import Finish, Products, map_products
from cubeflow.transforms.labels import label_cube

log = logging.getLogger("cubeflow")
Patch = tuple[Box, np.ndarray]  # a mask's bounds, and its source's sums within them


@dataclass(frozen=True)
class RadioProductMaker:
    """A searched radio cube, from which products are cut."""

    cube: xr.DataArray
    masks: Masks
    noise: Noise
    calibration: Calibration
    kept_baseline: Noise | None = None  # the search's noise model, if its baselines stay in the products

    @classmethod
    def of(
        cls, cube: xr.DataArray, masks: Masks, noise: Noise, velocity: bool | None, subtract: bool
    ) -> Self:
        """Without `subtract`, the voxels keep their zero level, their continuum and their spikes."""
        if subtract:
            return cls(cube, masks, noise, Calibration.of(cube, velocity))
        plain = replace(noise.with_background(0), spikes=noise.spikes[:0])
        return cls(cube, masks, plain, Calibration.of(cube, velocity), noise)

    def map(self, label: str, finish: Finish, catalog: Table, channels: int | None = None) -> list[Any]:
        """As `map_products`."""
        return map_products(
            label, finish, self.cube, self.masks, self.noise, catalog, self.calibration.channels, channels
        )

    def cut(self, catalog: Table) -> Products:
        """The products of a catalogue's one row."""
        return self.map("cut", _keep, catalog)[0]

    def moments(self, catalog: Table) -> xr.Dataset:
        """Of the whole field."""
        return self.dataset(self.field_maps(self.map("moments", patch_of, catalog)), self.cube)

    def write(self, folder: Path, catalog: Table) -> None:
        """Write a file for each source into `folder/sources`, and the field's maps and mask beside that."""
        self.note_kept_baseline(catalog, "--subtract removes it")
        calibration, names = self.calibration, [str(name) for name in catalog["name"]]
        patches = self.map(
            "products", partial(_write_source, calibration, folder / "sources", names), catalog
        )
        maps = self.field_maps(patches)
        for name, unit in calibration.map_units.items():
            with (folder / f"{name}.fits").open("wb") as file:
                text = calibration.headers.of((1, 2), BUNIT=unit, SPECTYPE=calibration.axis_of(name).kind)
                write_image(file, maps[name], text, maps[name].dtype.str[1:])
        self.write_labels(folder / "mask.fits", catalog, patches)

    def note_kept_baseline(self, catalog: Table, remedy: str) -> None:
        """Log how many sources have a flux that their products do not add up to."""
        if self.kept_baseline is not None:
            flagged = np.count_nonzero(np.asarray(catalog["flag"]) & Flag.CONTINUUM)
            if count := len(catalog) if self.kept_baseline.has_wide_background else flagged:
                log.info(
                    "%d of the catalogue's fluxes lack a baseline that the products keep (%s)", count, remedy
                )

    def write_labels(self, path: Path, catalog: Table, patches: Iterable[Patch]) -> None:
        """Write the labelled mask. Its empty parts take no time, and on most file systems no disk."""
        labels = label_cube(self.cube, self.masks, catalog["id"])
        dtype = "i2" if np.max(catalog["id"], initial=0) < 2**15 else "i4"
        with path.open("wb") as file:
            append_cube(
                file, labels, self.calibration.headers.of((1, 2, 3)), dtype, [core for core, _ in patches]
            )
            self.calibration.headers.write_axis_table(file)

    def field_maps(self, patches: Iterable[Patch]) -> dict[str, np.ndarray]:
        """The moments, and the count of `channels`. Sources along one line of sight add up."""
        shape, pixels, values = self.cube.shape[1:], [], []
        for core, sums in patches:
            y, x = np.nonzero(sums[CHANNELS])
            pixels.append((y + core.start[1]) * shape[1] + x + core.start[2])
            values.append(sums[:, y, x])
        covered, maps = np.unique(np.concatenate([np.zeros(0, int), *pixels])), {}
        total = empty_sums(covered.shape)
        for at, sums in zip(map(covered.searchsorted, pixels), values, strict=True):
            add_sums(part := total[:, at], sums)
            total[:, at] = part
        known = moment_maps(total) | {"channels": total[CHANNELS]}
        for name in (*self.calibration.map_units, "channels"):
            maps[name] = np.full(shape, 0 if name == "channels" else np.nan, MAP_TYPES.get(name, "f4"))
            maps[name].flat[covered] = known[name]
        return maps

    def dataset(self, maps: dict[str, np.ndarray], cube: xr.DataArray) -> xr.Dataset:
        """Moment maps with their units, on a cube's pixels."""
        units = self.calibration.map_units
        variables = {name: (DIMS[1:], maps[name], {"units": unit or ""}) for name, unit in units.items()}
        return xr.Dataset(
            variables,
            {dim: cube[dim].values for dim in DIMS[1:]},
            {"spectral": self.calibration.moment_axis.name},
        )


def _write_source(
    calibration: Calibration, folder: Path, names: list[str], products: Products, slabs: Iterator[np.ndarray]
) -> Patch:
    with (folder / source_file(products.place.id)).open("wb") as file:
        calibration.write(file, names[products.place.row], products, slabs)
    return patch_of(products)


def _keep(products: Products, _: Iterator[np.ndarray]) -> Products:
    return products


def patch_of(products: Products, _: Any = None) -> Patch:
    """What `RadioProductMaker.field_maps` needs of a source."""
    core = products.place.core
    return core, products.sums[(slice(None), *core.within(products.place.box)[1:])].copy()

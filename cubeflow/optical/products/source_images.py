"""Cut the sources' products from a searched optical cube."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.sky_positions import column
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.io.fits import hdus
from cubeflow.io.fits.writer import append_cube
from cubeflow.io.variance import stacked, stated_variance
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.products.writer import OpticalProducts, OpticalWriter, Slabs
from cubeflow.optical.resolved.masks import NO_MASKS, LineMasks

if TYPE_CHECKING:
    from cubeflow.optical.products.masked import MaskedCube

_BATCH = 1000  # sources whose spectra are in memory together
_REACH_SIZES, _REACH_SEEING, _MOST_SEEING = 2, 3.5, 12  # of an image, from its centre
_REACH_KMS = 2500  # of a cubelet, from its line
_SLAB_PLANES = 256


@dataclass(frozen=True)
class OpticalProductMaker:
    """A searched optical cube, from which products are cut."""

    cube: xr.DataArray
    noise: OpticalNoise
    lines: Table
    whole_band: bool = False  # whether a cubelet holds every plane
    masks: LineMasks | None = None

    @cached_property
    def masked(self) -> "MaskedCube":
        """What makes the maps, the labelled mask and the cleaned cube."""
        from cubeflow.optical.products.masked import MaskedCube  # slow to import

        return MaskedCube(self.cube, self.noise, self.lines, self.masks or NO_MASKS)

    def batches(self, catalog: Table) -> Iterator[list[OpticalProducts]]:
        """The products of the sources, so many at a time."""
        # These are slow to import, and a radio run does without.
        from cubeflow.optical.measure.spectra import extract_spectra
        from cubeflow.optical.products.narrow_band import line_windows, narrow_bands

        noise, whole = self.noise, Box.whole(self.noise.shape)
        seeing = float(noise.moffat(noise.shape[0] // 2)[0])
        white = np.array([noise.white, noise.white_error])
        x, y = column(catalog, "x"), column(catalog, "y")
        size = np.nan_to_num(column(catalog, "size", u.arcsec) / noise.sampling.pixel)
        reach = (
            np.clip(_REACH_SIZES * size, _REACH_SEEING * seeing, _MOST_SEEING * seeing).round().astype(int)
        )
        planes = round(_REACH_KMS / noise.sampling.usual_kms)
        windows, ids = line_windows(self.lines, noise), np.asarray(catalog["id"])
        is_resolved = np.isin(ids, (self.masks or NO_MASKS).source)
        for first in range(0, len(catalog), _BATCH):
            rows = range(first, min(first + _BATCH, len(catalog)))
            spectra = extract_spectra(
                self.cube, noise, {"x": x[rows], "y": y[rows], "size": size[rows]}, continuum=True
            )
            own, boxes = [np.flatnonzero(self.lines["source"] == ids[row]) for row in rows], []
            for row, lines in zip(rows, own, strict=True):
                low, high = windows[lines[0]] + [-planes, planes] if len(lines) else (0, 0)
                low, high = (0, noise.shape[0]) if self.whole_band else (low, high)
                pixel = Box.of((0, round(y[row]), round(x[row])), (1, round(y[row]) + 1, round(x[row]) + 1))
                box = pixel.grow((0, reach[row], reach[row]))
                if is_resolved[row]:
                    box = self.masked.bounds(ids[row]).grow((0, round(seeing), round(seeing)))
                boxes.append(box.planes(low, high).clip(whole))
            pairs, bands = np.stack([spectra["flux"], spectra["error"]], 1), dict[int, np.ndarray]()
            if (resolved := is_resolved[rows]).any():
                pairs[resolved] = self.masked.spectra(ids[rows][resolved].tolist())
            for kind in np.unique(resolved):
                chosen = [(at, boxes[n]) for n in np.flatnonzero(resolved == kind) for at in own[n].tolist()]
                cuts = [box.planes(*windows[at]) for at, box in chosen]
                images = narrow_bands(self.cube, self.masked.starless if kind else noise, cuts)
                bands |= {at: image for (at, _), image in zip(chosen, images, strict=True)}
            yield [
                OpticalProducts(
                    row,
                    box,
                    at,
                    windows[at],
                    [bands[n] for n in at.tolist()],
                    white[:, *box.slices[1:]],
                    pair,
                )
                for row, box, at, pair in zip(rows, boxes, own, pairs, strict=True)
            ]

    def map(self, label: str, finish: Callable[[OpticalProducts, Slabs], Any], catalog: Table) -> None:
        """`finish(products, slabs)` for each source, in a task that can read its cubelet."""
        for batch in self.batches(catalog):
            self._voxels.map(label, partial(_finish, finish), [each.box for each in batch], batch)

    def cut(self, catalog: Table) -> OpticalProducts:
        """The products of a catalogue's one row."""
        return next(self.batches(catalog))[0]

    def completed(self, products: OpticalProducts, row: Table) -> OpticalProducts:
        """With what only a source's file holds: its spectrum's model, and a resolved source's maps."""
        from cubeflow.optical.measure.spectrum_fit import fit_row

        fit, is_resolved = (
            fit_row(self.noise, products.spectrum[0], products.spectrum[1], row[0]),
            row["id"][0] in self.masked.masks.source,
        )
        maps = self.masked.maps(row, products, list(range(len(products.lines)))) if is_resolved else []
        return products._replace(model=np.array([fit.model, fit.continuum]), maps=tuple(maps))

    def write(self, folder: Path, catalog: Table) -> None:
        """Write a file for each source into `folder/sources`, and the white light and any mask beside it."""
        writer, ids, names = self.writer(), catalog["id"].tolist(), [str(name) for name in catalog["name"]]
        finish = partial(_finish, partial(_write_source, writer, folder / "sources", ids, names))
        for batch in self.batches(catalog):
            batch = [self.completed(each, catalog[[each.row]]) for each in batch]
            self._voxels.map("products", finish, [each.box for each in batch], batch)
        if resolved := [source for source in ids if source in self.masked.masks.source]:
            with (folder / "mask.fits").open("wb") as file:
                cores = [self.masked.bounds(source) for source in resolved]
                append_cube(
                    file, self.masked.labels(np.array(resolved)), writer.headers.of((1, 2, 3)), "i4", cores
                )
                writer.headers.write_axis_table(file)
        with (folder / "white.fits").open("wb") as file:
            for name, image in (("WHITE", self.noise.white), ("WHITE_ERR", self.noise.white_error)):
                hdus.write_image(
                    file, image, writer.headers.of((1, 2), EXTNAME=name, BUNIT=writer.headers.unit)
                )

    def slabs(self, box: Box) -> Slabs:
        """One cubelet, read at once."""
        (parts,) = self._voxels.map("cubelet", _read, [box]) if box.size else [()]
        return lambda part: iter([parts[part]])

    def writer(self) -> "OpticalWriter":
        dtype = None if self._variance is None else self._variance.reader.dtype.str[1:]
        return OpticalWriter(hdus.Headers(self.cube), hdus.columns_of(self.lines), dtype)

    @cached_property
    def _variance(self) -> Voxels | None:
        return stated_variance(self.cube)

    @property
    def _voxels(self) -> Voxels:
        return stacked(Voxels.of(self.cube.data), *filter(None, [self._variance]))


def _write_source(
    writer: "OpticalWriter",
    folder: Path,
    ids: list[int],
    names: list[str],
    products: OpticalProducts,
    slabs: Slabs,
) -> None:
    with (folder / hdus.source_file(ids[products.row])).open("wb") as file:
        writer.write(file, ids[products.row], names[products.row], products, slabs)


def _read(read: ReadBox, box: Box, _: None) -> np.ndarray:
    return read(box)


def _finish(finish: Callable[..., Any], read: ReadBox, box: Box, products: OpticalProducts) -> None:
    finish(products, lambda part: (read(slab)[part] for slab in box.pieces((_SLAB_PLANES, *box.shape[1:]))))

"""A radio run laid out as SoFiA-2 writes its own, for the tools that read those."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError
from cubeflow.core.pixel_columns import shifted
from cubeflow.core.sky_positions import column, need_columns
from cubeflow.exports.sofia_catalog import (
    BOUNDS,
    SPECTRAL,
    SPEED,
    cubelet_statistics,
    sofia_catalog,
    sofia_votable,
)
from cubeflow.io.fits import hdus
from cubeflow.io.storage.location import Location
from cubeflow.radio.products.calibration import MAP_TYPES, Calibration
from cubeflow.radio.products.maker import Patch, RadioProductMaker, patch_of
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.folder.outputs import whole_folder
from cubeflow.run.result import Result

_log = logging.getLogger(__name__)
_MARGIN = 10  # SoFiA's default, in channels
_PARTS = {
    "cubelets": r"cubelets/{0}_\d+_\w+\.(fits|txt)",
    "moments": r"(mom[012]|chan)\.fits",
    "mask": r"mask(-2d)?\.fits",
}


def to_sofia(
    result: Result,
    path: Location,
    overwrite: bool,
    parts: Collection[str] = tuple(_PARTS),
    origin: Any = None,
) -> Location:
    """Write to the folder `path`, or beside it if it ends in _cat.xml. Gives the XML catalogue."""
    need_columns(result.catalog, ("id", "name", "flag", "n_voxels", *BOUNDS), "the sofia format")
    if unknown := sorted(set(parts) - set(_PARTS)):
        raise CubeflowError(f"parts must be among {', '.join(_PARTS)}, not {unknown[0]!r}")
    folder, base = path, "cubeflow"
    if path.endswith("_cat.xml"):
        parent, _, name = path.url.rpartition("/")
        folder, base = Location(parent + "/"), name.removesuffix("_cat.xml")
    ours = ("{0}_(" + "|".join([r"cat\.(xml|txt)", *_PARTS.values()]) + ")").format(re.escape(base))
    radio = None if result.masks is None or result.noise is None else result.product_maker()
    with whole_folder(result, folder, ours, overwrite) as scratch:
        if radio is None:
            _log.warning(
                "the run kept no masks, so only its catalogue is written: run `find` again for cubelets"
            )
            catalog = sofia_catalog(result.catalog, None, [{}] * len(result.catalog))
        else:
            radio = replace(radio, calibration=Calibration.of(radio.cube, speed=SPEED))
            if radio.calibration.axis.kind not in SPECTRAL:
                raise CubeflowError("the sofia format needs a frequency or velocity axis")
            result.geometry.refuse_table("SoFiA")
            if parts:
                radio.note_kept_baseline(result.catalog, "so f_sum differs from the sum in the mask")
            if "cubelets" in parts:
                (scratch / f"{base}_cubelets").mkdir()
            names = list(map(str, result.catalog["name"]))
            writer = _Writer(radio.calibration, scratch / f"{base}_cubelets" / base, names, tuple(parts))
            # SoFiA's slices and its kin_pa point to the side with the higher channels.
            turned = result.catalog.copy()
            turned["pa"] = column(turned, "pa", u.deg) + 180 * (result.geometry.channel_kms(0) < 0)
            written = radio.map("sofia", writer.measure, turned, _MARGIN)
            writer.write_field(result, radio, scratch / base, [patch for patch, _ in written])
            catalog = sofia_catalog(result.catalog, radio.calibration, [row for _, row in written])
        if origin is not None:
            catalog = shifted(catalog, np.subtract(result.selection.start if result.selection else 0, origin))
        (scratch / f"{base}_cat.xml").write_bytes(sofia_votable(catalog))
        text = _text("Source catalogue", {c.name: (c.value, c.unit) for c in catalog.itercols()}, 18)
        (scratch / f"{base}_cat.txt").write_text(text, encoding="utf-8")
    return folder / f"{base}_cat.xml"


def _text(title: str, columns: dict[str, tuple[Any, Any]], names_line: int = 4) -> str:
    """From each column's values and unit: comments that end in their numbers, names and units, then rows."""
    notes = [title, f"Creator: cubeflow {__version__}", *[""] * (names_line - 3)]
    heads = (range(1, len(columns) + 1), columns, [_unit(unit) or "-" for _, unit in columns.values()])
    cells, line = [], " "
    for values, _ in columns.values():
        if is_text := values.dtype.kind == "U":
            values = np.array(['"' + hdus.printable(text).replace('"', "'") + '"' for text in values])
        cells.append(values.tolist())
        line += " %16s" if is_text else " %16.10g"
    lines = [
        *(f"# {note}".rstrip() for note in notes),
        *("#" + "".join(f" {x:>16}" for x in row) for row in heads),
        "",
        *(line % row for row in zip(*cells, strict=True)),
    ]
    return "\n".join([*lines, ""])


@lru_cache
def _unit(unit: Any) -> str:
    text = "" if unit is None else str(u.Unit(unit, parse_strict="silent"))
    return text.replace(" / ", "/").replace(" ", "*")


@dataclass(frozen=True)
class _Writer:
    calibration: Calibration
    stem: Path
    names: list[str]
    parts: tuple[str, ...]

    def _maps(self, maps: dict[str, np.ndarray]) -> dict[str, tuple[np.ndarray, str | None]]:
        """Moment 0 is zero outside the masks, and its unit is spelt as a product."""
        unit, along = self.calibration.headers.geometry.unit, _unit(self.calibration.axis.unit)
        scale, name = 1, _unit(unit)
        if unit is not None and unit.is_equivalent(u.Jy / u.beam):
            scale, name = unit.to(u.Jy / u.beam), "Jy/beam"
        return {
            "mom0": (scale * np.nan_to_num(maps["moment0"]), f"{name}*{along}" if name else along),
            "mom1": (maps["moment1"], along),
            "mom2": (maps["moment2"], along),
            "chan": (maps["channels"], None),
        }

    def measure(self, products: Products, slabs: Iterator[np.ndarray]) -> tuple[Patch, dict[str, float]]:
        if "cubelets" in self.parts:
            self._write_source(products, slabs)
        return patch_of(products), cubelet_statistics(products, self.calibration)

    def _write_source(self, products: Products, slabs: Iterator[np.ndarray]) -> None:
        place, calibration = products.place, self.calibration
        stem, name = f"{self.stem}_{place.id}", self.names[place.row]
        with Path(f"{stem}_cube.fits").open("wb") as file:
            beam = {key: calibration.headers.values.get(key) for key in ("BMAJ", "BMIN", "BPA")}
            calibration.write_cubelet(file, place, slabs, OBJECT=name, CASAMBM=None, **beam)
        with Path(f"{stem}_mask.fits").open("wb") as file:
            calibration.write_mask(file, place, place.id, OBJECT=name)
        maps = calibration.maps(products) | {"channels": products.sums[0]}
        images = self._maps(maps) | {"snr": (maps["moment0"] / maps["moment0_err"], None)}
        for key, (image, unit) in images.items():
            header = calibration.headers.of((1, 2), place.box.start, BUNIT=unit, OBJECT=name)
            _write(f"{stem}_{key}.fits", image, header)
        angle = {"CTYPE1": "ANGLE", "CUNIT1": "deg", "CDELT1": place.step_arcsec / 3600}
        cards = {"OBJECT": name} | (angle if np.isfinite(place.step_arcsec) else {})
        for end, (image, mask) in zip(("pv", "pv_min"), products.slices, strict=True):
            slice_header = partial(calibration.slice_header, place, end == "pv_min", **cards)
            _write(f"{stem}_{end}.fits", image, slice_header())
            _write(f"{stem}_{end}_mask.fits", mask, slice_header(BUNIT=None))
        spectrum = calibration.spectrum(products)
        in_mask, in_outline = spectrum["n_pixels"][0], np.full(place.box.shape[0], place.outline.sum())
        for end, key, pixels in (("", "flux_density", in_mask), ("_aperture", "aperture", in_outline)):
            columns = {"chan": spectrum["z"][:2], SPECTRAL[calibration.axis.kind]: spectrum["spectral"][:2]}
            columns |= {"f_sum": spectrum[key][:2], "n_pix": (pixels, None)}
            text = _text("Integrated source spectrum", columns)
            Path(f"{stem}_spec{end}.txt").write_text(text, encoding="utf-8")

    def write_field(self, result: Result, radio: RadioProductMaker, stem: Path, patches: list[Patch]) -> None:
        headers, labels = self.calibration.headers, np.zeros(radio.cube.shape[1:], "int32")
        if "moments" in self.parts:
            for key, (image, unit) in self._maps(radio.field_maps(patches)).items():
                _write(f"{stem}_{key}.fits", image, headers.of((1, 2), BUNIT=unit))
        if "mask" not in self.parts:
            return
        for number, (core, sums) in reversed(list(zip(result.catalog["id"], patches, strict=True))):
            labels[core.slices[1:]][sums[0] > 0] = number
        _write(f"{stem}_mask-2d.fits", labels, headers.of((1, 2)), "i4")
        radio.write_labels(Path(f"{stem}_mask.fits"), result.catalog, patches)


def _write(path: str, image: np.ndarray, text: str, dtype: str = "f4") -> None:
    dtype = MAP_TYPES["moment1"] if path.endswith("_mom1.fits") else dtype
    with Path(path).open("wb") as file:
        hdus.write_image(file, image, text, dtype)

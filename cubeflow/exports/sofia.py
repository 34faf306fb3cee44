"""A radio run laid out as SoFiA-2 writes its own, for the tools that read those."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from cubeflow import __version__
from cubeflow.core.catalog import Flag
from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column, need_columns, sky_names
from cubeflow.exports.catalog_files import ucd_of, write_votable
from cubeflow.io.fits import hdus
from cubeflow.io.storage.location import Location
from cubeflow.radio.products.calibration import MAP_TYPES, Calibration
from cubeflow.radio.products.maker import Patch, RadioProductMaker, patch_of
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.folder.outputs import whole_folder
from cubeflow.run.result import Result

_log = logging.getLogger(__name__)
_SPEED, _MARGIN = u.m / u.s, 10  # SoFiA's unit, and its default margin in channels
_SPECTRAL = {"FREQ": "freq", "VRAD": "v_rad", "VOPT": "v_opt", "VELO": "v_app"}
_STATISTICS = [(name, float) for name in ("f_min", "f_max", "rms", "kin_pa")]  # measured on the cubelets
_BOUNDS = [f"{axis}_{end}" for axis in "xyz" for end in ("min", "max")]
# SoFiA's name for a column, and cubeflow's.
_OURS = {"n_pix": "n_voxels", "f_sum": "flux", "err_f_sum": "flux_err", "rel": "reliability", "kin_pa": "pa"}
_OURS |= {f"err_{axis}": f"{axis}_err" for axis in "xyz"}
_OURS |= dict.fromkeys(("v_rad", "v_opt", "v_app"), "velocity")
_UCDS = {"f_min": "phot.flux.density;stat.min", "f_max": "phot.flux.density;stat.max"}
_UCDS |= {"rms": "instr.det.noise", "v_rad": "spect.dopplerVeloc.radio", "v_app": "spect.dopplerVeloc"}


def to_sofia(result: Result, path: Location, overwrite: bool) -> Location:
    """Write to the folder `path`, or beside it if it ends in _cat.xml. Gives the XML catalogue."""
    need_columns(result.catalog, ("id", "name", "flag", "n_voxels", *_BOUNDS), "the sofia format")
    folder, base = path, "cubeflow"
    if path.endswith("_cat.xml"):
        parent, _, name = path.url.rpartition("/")
        folder, base = Location(parent + "/"), name.removesuffix("_cat.xml")
    ours = r"{0}_(cat\.(xml|txt)|(mask|mask-2d|mom[012]|chan)\.fits|cubelets/{0}_\d+_\w+\.(fits|txt))"
    radio = None if result.masks is None or result.noise is None else result.product_maker()
    with whole_folder(result, folder, ours.format(re.escape(base)), overwrite) as scratch:
        if radio is None:
            _log.warning(
                "the run kept no masks, so only its catalogue is written: run `find` again for cubelets"
            )
            catalog = _catalog(result.catalog, None, np.full(len(result.catalog), np.nan, _STATISTICS))
        else:
            radio = replace(radio, calibration=Calibration.of(radio.cube, speed=_SPEED))
            if radio.calibration.axis.kind not in _SPECTRAL:
                raise CubeflowError("the sofia format needs a frequency or velocity axis")
            result.geometry.refuse_table("SoFiA")
            (cubelets := scratch / f"{base}_cubelets").mkdir()
            writer = _Writer(radio.calibration, cubelets / base, list(map(str, result.catalog["name"])))
            # SoFiA's slices and its kin_pa point to the side with the higher channels.
            turned = result.catalog.copy()
            turned["pa"] = column(turned, "pa", u.deg) + 180 * (result.geometry.channel_kms(0) < 0)
            written = radio.map("sofia", writer.write, turned, _MARGIN)
            writer.write_field(result, radio, scratch / base, [patch for patch, _ in written])
            statistics = np.array([row for _, row in written], _STATISTICS)
            catalog = _catalog(result.catalog, radio.calibration, statistics)
        xml = write_votable({"catalog": catalog}, lambda n: _UCDS.get(n) or ucd_of(_OURS.get(n) or n))
        (scratch / f"{base}_cat.xml").write_bytes(xml)
        text = _text("Source catalogue", {c.name: (c.value, c.unit) for c in catalog.itercols()}, 18)
        (scratch / f"{base}_cat.txt").write_text(text, encoding="utf-8")
    return folder / f"{base}_cat.xml"


def _catalog(ours: Table, calibration: Calibration | None, statistics: np.ndarray) -> Table:
    """SoFiA's columns: widths and the spectral position are on the cube's own axis, in SI units."""
    if calibration is None:
        kind = "FREQ" if np.isfinite(column(ours, "freq")).all() else "VOPT"
        centre = column(ours, "freq", u.Hz) if kind == "FREQ" else column(ours, "velocity", _SPEED)
        per_kms, unit = (centre / C_KMS, u.Hz) if kind == "FREQ" else (1000 + centre / C_KMS, _SPEED)
        voxel_unit = None
    else:
        geometry, z = calibration.headers.geometry, column(ours, "z")
        kind, unit, voxel_unit = calibration.axis.kind, calibration.axis.unit, geometry.unit
        centre, after, before = (geometry.spectral(z + step) if len(z) else z for step in (0, 0.5, -0.5))
        per_kms = abs((after - before) / geometry.channel_kms(z)) if len(z) else z

    def own(name: str) -> Column:
        name = _OURS.get(name, name)
        return Column(column(ours, name), unit=ours[name].unit if name in ours.colnames else None)

    shared = Flag.SKY_EDGE | Flag.BAND_EDGE | Flag.BLANKS  # the bits that mean the same to SoFiA
    columns = {"name": np.array([str(name) for name in ours["name"]], str), "id": np.array(ours["id"])}
    columns |= {axis: Column(column(ours, axis), unit=u.pix) for axis in "xyz"}
    columns |= {name: Column(np.array(ours[name]), unit=u.pix) for name in _BOUNDS}
    columns |= {"n_pix": np.array(ours["n_voxels"])}
    columns |= {name: Column(statistics[name], unit=voxel_unit) for name in ("f_min", "f_max")}
    columns |= {"f_sum": own("f_sum"), "rel": own("rel"), "flag": np.array(ours["flag"]) & int(shared)}
    columns |= {"rms": Column(statistics["rms"], unit=voxel_unit)}
    columns |= {name: Column(column(ours, name, u.km / u.s) * per_kms, unit=unit) for name in ("w20", "w50")}
    columns |= {"kin_pa": Column(statistics["kin_pa"], unit=u.deg)}
    columns |= {f"err_{axis}": Column(column(ours, f"{axis}_err"), unit=u.pix) for axis in "xyz"}
    columns |= {name: own(name) for name in ("err_f_sum", "snr", *sky_names(ours))}
    return Table(columns | {_SPECTRAL[kind]: Column(centre, unit=unit)}, meta=ours.meta)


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

    def write(self, products: Products, slabs: Iterator[np.ndarray]) -> tuple[Patch, tuple[float, ...]]:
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
            columns = {"chan": spectrum["z"][:2], _SPECTRAL[calibration.axis.kind]: spectrum["spectral"][:2]}
            columns |= {"f_sum": spectrum[key][:2], "n_pix": (pixels, None)}
            text = _text("Integrated source spectrum", columns)
            Path(f"{stem}_spec{end}.txt").write_text(text, encoding="utf-8")
        on_grid = np.degrees(np.arctan2(-place.steps[0, 1], place.steps[0, 0])) % 360
        return patch_of(products), (*products.extremes, products.sigma, on_grid)

    def write_field(self, result: Result, radio: RadioProductMaker, stem: Path, patches: list[Patch]) -> None:
        headers, labels = self.calibration.headers, np.zeros(radio.cube.shape[1:], "int32")
        for key, (image, unit) in self._maps(radio.field_maps(patches)).items():
            _write(f"{stem}_{key}.fits", image, headers.of((1, 2), BUNIT=unit))
        for number, (core, sums) in reversed(list(zip(result.catalog["id"], patches, strict=True))):
            labels[core.slices[1:]][sums[0] > 0] = number
        _write(f"{stem}_mask-2d.fits", labels, headers.of((1, 2)), "i4")
        radio.write_labels(Path(f"{stem}_mask.fits"), result.catalog, patches)


def _write(path: str, image: np.ndarray, text: str, dtype: str = "f4") -> None:
    dtype = MAP_TYPES["moment1"] if path.endswith("_mom1.fits") else dtype
    with Path(path).open("wb") as file:
        hdus.write_image(file, image, text, dtype)

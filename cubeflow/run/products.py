"""Write a run's products to a folder."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow.core.catalog import Flag
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.execute import progress_bars
from cubeflow.io.fits import hdus
from cubeflow.io.fits.writer import append_cube
from cubeflow.optical.products.source_images import Optical, OpticalProducts, OpticalWriter, Slabs
from cubeflow.radio.products.calibration import Calibration
from cubeflow.radio.products.detection import Patch, Radio, patch_of
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.folder.outputs import chosen, destination, result_of, whole_folder, written
from cubeflow.run.result import Result

log = logging.getLogger("cubeflow")
_OURS = r"(mask|moment[012]|moment0_err|white|sources/source-\d+)\.fits"


def write_products(
    run: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    velocity: bool = False,
    subtract: bool = False,
    whole_band: bool = False,
    ids: Sequence[int | str] | None = None,
    marks: Any = None,
    only_accepted: bool = False,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Any:
    """Write a FITS file for each source, and the field's mask and moment maps or its white-light image.

    Only the cube's parts around the sources are read, a slab at a time.

    Parameters
    ----------
    run : Result or path
    output : path, optional
        A folder; by default `products` in the run's.
    velocity : bool
        Give moments and spectra in optical velocity, in place of the cube's own spectral axis.
    subtract : bool
        Make a radio source's maps, spectra and slices without the zero level and the continuum that
        the search found, as the catalogue's fluxes are.
    whole_band : bool
        Give an optical source a cubelet of every plane, and not only of those around its strongest line.
    ids : sequence of int or str, optional
        Only the sources with these ids or names.
    marks : path or False, optional
        From a report; by default the run's `marks.csv`, if it has one. Rejected sources are left out.
    only_accepted : bool
        Leave out unmarked sources too.
    cube : path or cube, optional
        As for `open_run`.
    overwrite : bool
        Replace earlier products. Other files in the folder stay.
    progress : bool
        Show a bar.

    Returns
    -------
    pathlib.Path
        The folder; a URL stays text.
    """
    result = chosen(result_of(run, cube), marks, only_accepted, ids)
    path = destination(result, output, "products")
    if whole_band and result.lines is None:
        raise CubeflowError("whole_band (--whole-band) applies only to optical runs")
    is_radio = result.lines is None or velocity or subtract
    cutter = result.cutter(velocity, subtract) if is_radio else result.optical(whole_band)
    if is_radio and not subtract:
        flagged = np.count_nonzero(np.asarray(result.catalog["flag"]) & Flag.CONTINUUM)
        if count := len(result.catalog) if result.noise.zero_level.any() else flagged:
            log.info(
                "%d of the catalogue's fluxes lack a baseline that the products keep (--subtract removes it)",
                count,
            )
    with whole_folder(result, path, _OURS, overwrite) as scratch, progress_bars(progress):
        (scratch / "sources").mkdir()
        names = [str(name) for name in result.catalog["name"]]
        if isinstance(cutter, Radio):
            _write_radio(result, cutter, scratch, names)
        else:
            _write_optical(result, cutter, scratch, names)
    return written(path)


def _write_radio(result: Result, radio: Radio, folder: Path, names: list[str]) -> None:
    calibration = radio.calibration
    patches = radio.map("products", partial(_radio_file, calibration, folder, names), result.catalog)
    maps = radio.field_maps(patches)
    for name, unit in calibration.map_units.items():
        with (folder / f"{name}.fits").open("wb") as file:
            text = calibration.headers.of((1, 2), BUNIT=unit, SPECTYPE=calibration.axis.kind)
            hdus.write_image(file, maps[name], text, maps[name].dtype.str[1:])
    write_labels(result, folder / "mask.fits", calibration.headers, patches)


def _write_optical(result: Result, optical: Optical, folder: Path, names: list[str]) -> None:
    writer, ids = optical.writer(), result.catalog["id"].tolist()
    optical.map("products", partial(_optical_file, writer, folder, ids, names), result.catalog)
    with (folder / "white.fits").open("wb") as file:
        for name, image in (("WHITE", optical.noise.white), ("WHITE_ERR", optical.noise.white_error)):
            hdus.write_image(file, image, writer.headers.of((1, 2), EXTNAME=name, BUNIT=writer.headers.unit))


def _optical_file(
    writer: OpticalWriter,
    folder: Path,
    ids: list[int],
    names: list[str],
    products: OpticalProducts,
    slabs: Slabs,
) -> None:
    with (folder / "sources" / source_file(ids[products.row])).open("wb") as file:
        writer.write(file, ids[products.row], names[products.row], products, slabs)


def source_file(number: int) -> str:
    """The name of a source's file."""
    return f"source-{number:05d}.fits"


def _radio_file(
    calibration: Calibration, folder: Path, names: list[str], products: Products, slabs: Iterator[np.ndarray]
) -> Patch:
    with (folder / "sources" / source_file(products.place.id)).open("wb") as file:
        calibration.write(file, names[products.place.row], products, slabs)
    return patch_of(products)


def write_labels(result: Result, path: Path, headers: hdus.Headers, patches: Sequence[Patch]) -> None:
    """Write the labelled mask. Its empty parts take no time, and on most file systems no disk."""
    dtype = "i2" if np.max(result.catalog["id"], initial=0) < 2**15 else "i4"
    with path.open("wb") as file:
        append_cube(file, result.mask, headers.of((1, 2, 3)), dtype, [core for core, _ in patches])

"""Write a run's products to a folder."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow.io import hdus
from cubeflow.io.write import append_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.ops.products import Products
from cubeflow.pipelines.calibration import Calibration
from cubeflow.pipelines.detection import Patch, patch_of
from cubeflow.pipelines.outputs import chosen, result_of, whole_folder
from cubeflow.pipelines.result import Result
from cubeflow.tiles.run import progress_bars

_OURS = r"(mask|moment[012]|moment0_err|white|sources/source-\d+)\.fits"


def write_products(
    run: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    velocity: bool = False,
    ids: Sequence[int | str] | None = None,
    marks: Any = None,
    only_accepted: bool = False,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write the labelled mask, the field's moment maps, and a FITS file for each source.

    Only the cube's parts around the sources are read, a slab at a time.

    Parameters
    ----------
    run : Result or path
    output : path, optional
        A folder; by default `products` in the run's.
    velocity : bool
        Give moments and spectra in optical velocity, in place of the cube's own spectral axis.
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
        The folder.
    """
    result = chosen(result_of(run, cube), marks, only_accepted, ids)
    if output is None and result.folder is None:
        raise CubeflowError("this result has no folder, so give one to write to")
    path, radio = Path(output or Path(result.folder or "") / "products").expanduser(), result.cutter(velocity)
    with whole_folder(result, path, _OURS, overwrite) as scratch, progress_bars(progress):
        (scratch / "sources").mkdir()
        calibration, names = radio.calibration, [str(name) for name in result.catalog["name"]]
        patches = radio.map(
            "products", partial(_write, calibration, scratch / "sources", names), result.catalog
        )
        maps = radio.field_maps(patches)
        for name, unit in calibration.map_units.items():
            text = calibration.headers.of((1, 2), BUNIT=unit, SPECTYPE=calibration.axis.kind)
            with (scratch / f"{name}.fits").open("wb") as file:
                hdus.write_image(file, maps[name], text)
        write_labels(result, scratch / "mask.fits", calibration.headers, patches)
    return path


def source_file(number: int) -> str:
    """The name of a source's file."""
    return f"source-{number:05d}.fits"


def _write(
    calibration: Calibration, folder: Path, names: list[str], products: Products, slabs: Iterator[np.ndarray]
) -> Patch:
    with (folder / source_file(products.place.id)).open("wb") as file:
        calibration.write(file, names[products.place.row], products, slabs)
    return patch_of(products)


def write_labels(result: Result, path: Path, headers: hdus.Headers, patches: Sequence[Patch]) -> None:
    """Write the labelled mask. Its empty parts take no time, and on most file systems no disk."""
    dtype = "i2" if np.max(result.catalog["id"], initial=0) < 2**15 else "i4"
    with path.open("wb") as file:
        append_cube(file, result.mask, headers.of((1, 2, 3)), dtype, [core for core, _ in patches])

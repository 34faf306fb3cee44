"""Write a simulated cube with its truth."""

from pathlib import Path
from typing import Any

from astropy.table import Table

from cubeflow.core.errors import OutputExistsError
from cubeflow.engine.execute import progress_bars
from cubeflow.io.fits.writer import write_fits
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.challenge import TRUTH
from cubeflow.io.zarr.convert import convert
from cubeflow.io.zarr.store import read_mark
from cubeflow.optical.simulate.field import simulate_field
from cubeflow.radio.simulate.hi_cube import simulate_cube
from cubeflow.run.folder import files as folder
from cubeflow.run.folder import ledger


def write_simulation(
    output: Path, overwrite: bool, format: str = "fits", **options: Any
) -> tuple[Path, Table]:
    """Write `simulate_cube`, or for MUSE `simulate_field`. Gives the cube's path, and the truth."""
    if options.get("instrument") == "muse":
        del options["instrument"]
        cube, truth = simulate_field(**options)
    else:
        cube, truth = simulate_cube(**options)
    path = output / f"simulated.{format}"
    folder.prepare(output, overwrite=True)
    if not overwrite and (path.exists() or (output / TRUTH).exists()):
        raise OutputExistsError(f"{output} already holds a simulation: give --overwrite to replace it")
    is_unfinished = (read_mark(path) or {}).get("complete") is False  # so `convert` continues it
    ledger.keep_edited(place := Location(output), [TRUTH] if is_unfinished else [path.name, TRUTH])
    with progress_bars(True):
        if format == "zarr":
            convert(cube, path, overwrite=overwrite)
        else:
            write_fits(cube, path, overwrite=True, ORIGIN="cubeflow simulation")
    truth.write(output / TRUTH, overwrite=True)
    ledger.update(place, [path.name, TRUTH])
    return path, truth

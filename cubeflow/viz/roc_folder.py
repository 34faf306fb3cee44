"""Write an evaluation to a folder."""

from pathlib import Path
from typing import Any

from astropy.table import Table

from cubeflow.analysis.scoring.roc import roc_curves
from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.engine.execute import progress_bars
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.ledger import replacing
from cubeflow.viz.roc_plots import plot_roc


def save_roc(cube: str, truth: Path, output: Path, overwrite: bool, **options: Any) -> Table:
    """Write `roc.ecsv` and `roc.png`, which may go beside a run's files. Gives the curves."""
    table, plot = output / "roc.ecsv", output / "roc.png"
    folder.prepare(output, overwrite=True)
    if not overwrite and (table.exists() or plot.exists()):
        raise OutputExistsError(f"{output} already holds ROC curves: give --overwrite to replace them")
    with progress_bars(True):
        try:
            curves = roc_curves(cube, truth, **options)
        except CubeflowError as error:
            raise error if str(error).startswith(f"{truth}: ") else error.about(cube) from None
    with replacing(Location(output), [table.name, plot.name]):
        plot_roc(curves, plot)
        curves.write(table, overwrite=True)
    return curves

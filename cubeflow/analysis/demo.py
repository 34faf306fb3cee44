"""Simulate a small cube, search it, and set the result beside the truth."""

from pathlib import Path

import numpy as np
from astropy.table import MaskedColumn, Table

from cubeflow.analysis.scoring.matching import match_sources
from cubeflow.analysis.simulation import write_simulation
from cubeflow.run.find import find
from cubeflow.run.folder import files as folder


def demo(output: Path, overwrite: bool) -> tuple[Table, Table]:
    """Write a simulation and a run. Gives the catalogue, with each row's `true_flux`, and the truth."""
    folder.prepare(output, overwrite)
    path, truth = write_simulation(output, overwrite, shape=(400, 160, 160), sources=10, flux_range=(60, 900))
    catalog = find(path, output, overwrite=overwrite).catalog
    rows = match_sources(catalog, truth)["truth_row"]
    flux = truth["flux"][np.ma.filled(rows, 0)]
    catalog["true_flux"] = MaskedColumn(flux, mask=np.ma.getmaskarray(rows))
    return catalog, truth

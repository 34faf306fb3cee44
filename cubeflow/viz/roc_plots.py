"""Draw ROC curves."""

import os

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.io.figure import Plot


def plot_roc(curves: Table, path: str | os.PathLike[str] | None = None) -> Plot:
    """Draw a panel for each flux range, with a curve for each kind of data.

    Parameters
    ----------
    curves : astropy.table.Table
        From `roc_curves`.
    path : path, optional
        Where to save the figure; its suffix gives the format.

    Returns
    -------
    Plot
        A matplotlib figure.
    """
    ranges = sorted({(float(row["flux_min"]), float(row["flux_max"])) for row in curves})
    if not ranges:
        raise CubeflowError("curves has no rows to plot")
    figure = Plot((0.6 + 3 * len(ranges), 3.4), layout="constrained")
    panels = figure.subplots(1, len(ranges), sharey=True, squeeze=False)[0]
    chance = np.geomspace(1e-3, 1)
    for panel, (low, high) in zip(panels, ranges, strict=True):
        rows = curves[(curves["flux_min"] == low) & (curves["false_positive_rate"] > 0)]
        for name in dict.fromkeys(curves["data"]):
            curve = rows[rows["data"] == name]
            panel.plot(curve["false_positive_rate"].data, curve["true_positive_rate"].data, label=name)
        panel.plot(chance, chance, ":", color="grey", label="chance")
        span = f"above {low:g}" if high == np.inf else f"{low:g} to {high:g}"
        unit = str(curves["flux_min"].unit).replace("Hz Jy", "Jy Hz")
        panel.set_title(f"{span} {unit}, {rows['sources'].max()} sources", fontsize="medium")
        panel.set(xscale="log", xlim=(1e-3, 1), ylim=(0, 1.03), xlabel="false positive rate")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("true positive rate")
    panels[0].legend()
    return figure.saved(path)

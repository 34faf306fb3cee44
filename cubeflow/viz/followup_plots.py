"""The figures of what follows a search: completeness and bias, and a stacked spectrum."""

from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.ticker import LogFormatter, PercentFormatter

from cubeflow.analysis.completeness.recovery import PROPERTIES, Completeness, binned
from cubeflow.analysis.forced_photometry.measurement import Measurement
from cubeflow.core.errors import CubeflowError
from cubeflow.core.spectral_axis import unit_label
from cubeflow.io.figure import Plot


def plot_completeness(result: Completeness) -> Plot:
    """Above, completeness against flux: of all, by width and by size. Below, each property's bias."""
    sources, figure = result.sources, Plot((12, 6.6), layout="constrained")
    upper, lower = figure.subplots(2, 3, sharey="row")
    fluxes = np.geomspace(sources["flux"].min(), sources["flux"].max())
    _points(upper[0], result.by_flux, color="black", label="all, with 68% intervals")
    upper[0].plot(fluxes, result.probability(fluxes), color="grey", label="logistic fit")
    for panel, name in zip(upper[1:], PROPERTIES[1:], strict=True):
        for part in np.array_split(np.argsort(sources[name]), min(3, len(sources))):
            low, high = sources[name][part[[0, -1]]]
            label = f"{name} {low:.3g} to {high:.3g} {unit_label(sources[name].unit)}"
            _points(panel, binned(sources[part], "flux", 5), linestyle="-", label=label)
    for above, below, name in zip(upper, lower, PROPERTIES, strict=True):
        above.set(xscale="log", ylim=(-0.03, 1.03), xlabel=f"true flux ({unit_label(sources['flux'].unit)})")
        above.legend(fontsize="small", loc="lower right")
        table, ratio = getattr(result, f"by_{name}"), sources[f"measured_{name}"].data / sources[name].data
        below.plot(sources[name].data, ratio - 1, ".", color="silver", markersize=3)
        bias, error = (table[f"{name}_bias{end}"].data.filled(np.nan) for end in ("", "_err"))
        below.errorbar(table[name].data, bias, error, fmt="o", color="black", markersize=4)
        below.axhline(0, color="grey", linewidth=1)
        below.set(xlim=(sources[name].min() / 1.2, sources[name].max() * 1.2), xscale="log", ylim=(-1, 1))
        below.set_xlabel(f"true {name} ({unit_label(sources[name].unit)})")
        if not np.ma.count(ratio):
            below.text(0.5, 0.6, "not measured", ha="center", transform=below.transAxes)
        for panel in (above, below):
            panel.yaxis.set_major_formatter(PercentFormatter(1))
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
            panel.grid(alpha=0.3)
    upper[0].set_ylabel("completeness")
    lower[0].set_ylabel("measured over true, less 1")
    return figure


def _points(panel: Any, table: Table, linestyle: str = "", **style: Any) -> None:
    share = table["completeness"].data
    errors = np.maximum([share - table["lower"].data, table["upper"].data - share], 0)
    panel.errorbar(table["flux"].data, share, errors, marker="o", markersize=4, linestyle=linestyle, **style)


def plot_stack(result: Measurement) -> Plot:
    """Draw the mean spectrum of `measure`, with its 1σ error and the typical window."""
    if (stack := result.stack) is None:
        raise CubeflowError("only a stack is drawn: give stack=True")
    velocity, flux, error = (np.ma.filled(stack[name].data, np.nan) for name in stack.colnames[:3])
    figure, half = Plot((7, 3.8), layout="constrained"), stack.meta["window_kms"] / 2
    panel = figure.subplots()
    panel.axvspan(-half, half, color="C0", alpha=0.1, label="window")
    panel.fill_between(velocity, -error, error, step="mid", color="silver", label="±1σ")
    panel.step(velocity, flux, where="mid", color="black", label=f"mean of {stack['sources'].max()} sources")
    unit = unit_label(stack.columns[1].unit) or "the cube's unit"
    panel.set(xlabel="rest-frame velocity (km/s)", ylabel=f"flux in each bin ({unit})", xmargin=0)
    panel.legend(fontsize="small")
    return figure

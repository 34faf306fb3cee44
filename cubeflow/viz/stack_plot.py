"""Draw a stacked spectrum."""

import numpy as np

from cubeflow.analysis.forced_photometry.measurement import Measurement
from cubeflow.core.errors import CubeflowError
from cubeflow.core.spectral_axis import unit_label
from cubeflow.io.figure import Plot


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

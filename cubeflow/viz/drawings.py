"""The figure of each `Drawable`."""

from collections.abc import Callable
from typing import Any

from cubeflow.analysis.completeness.recovery import Completeness
from cubeflow.analysis.forced_photometry.measurement import Measurement
from cubeflow.io.figure import Plot
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.radio.products.detection import Detection
from cubeflow.run.result import Result
from cubeflow.viz.display import as_html
from cubeflow.viz.followup_plots import plot_completeness, plot_stack
from cubeflow.viz.result_plot import plot_result
from cubeflow.viz.source_plots import plot_source

__all__ = ["as_html", "draw"]
_FIGURES: dict[type, Callable[[Any], Plot]] = {
    Result: plot_result,
    Detection: plot_source,
    OpticalDetection: plot_source,
    Completeness: plot_completeness,
    Measurement: plot_stack,
}


def draw(item: Any) -> Plot:
    """What `item.plot()` gives."""
    return next(plot for kind, plot in _FIGURES.items() if isinstance(item, kind))(item)

"""The figure of one source, on WCS axes."""

from typing import Any

from cubeflow.core.geometry import Geometry
from cubeflow.io.figure import Plot
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.radio.products.detection import Detection
from cubeflow.viz.pictures import PICTURES


def plot_source(source: Detection | OpticalDetection, path: Any = None) -> Plot:
    """Draw a radio source's maps, slice and spectrum, or an optical source's images and spectra.

    Parameters
    ----------
    source : Detection or OpticalDetection
        From `Result.source`.
    path : path, optional
        Where to save the figure; its suffix gives the format.

    Returns
    -------
    Plot
        A matplotlib figure.
    """
    figure = Plot((10.5, 8), layout="constrained")
    figure.suptitle(f"{source.row['id']}: {source.row['name']}", parse_math=False, weight="bold")
    PICTURES[Geometry.of(source.cubelet).domain].draw_source(figure, source)
    return figure.saved(path)

"""Draw SELFI's objects over its maps, and its chains."""

import os
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import AsinhNorm, ListedColormap, LogNorm
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogFormatter

from cubeflow.core.errors import CubeflowError
from cubeflow.io.figure import Plot
from cubeflow.optical.selfi.sampler.moves import MOVES
from cubeflow.optical.selfi.saved_fit import SelfiFit

PathLike = str | os.PathLike[str]
_PADDING = 1.5  # pixels added to each drawn semi-axis, so that a point shows


def plot_objects(fit: Any, path: PathLike | None = None) -> Plot:
    """Draw the ellipses over the white-light image and the max, argmax and proposition maps.

    Objects seen in white light are orange, and the others blue.

    Parameters
    ----------
    fit : Result, SelfiFit or path
        Of a search with `method="selfi"`.
    path : path, optional
        Where to save the figure; its suffix gives the format.

    Returns
    -------
    Plot
        A matplotlib figure.
    """
    fit = _fit_of(fit)
    figure = Plot((11, 9.4), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    spread = float(np.nanmedian(abs(fit.white - np.nanmedian(fit.white)))) or 1.0
    brightest = max(float(np.nanmax(fit.maximum)), 10)
    lines = np.interp(fit.argmax, np.arange(len(fit.wavelength)), fit.wavelength)
    classes = {"cmap": ListedColormap(["white", "silver", "black"]), "vmin": -0.5, "vmax": 2.5}
    white_norm = AsinhNorm(4 * spread, -3 * spread, 300 * spread)
    snr_norm = LogNorm(max(fit.threshold / 2, 1), brightest)
    maps: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "white light": (fit.white, {"cmap": "Greys", "norm": white_norm}),
        "greatest S/N": (fit.maximum, {"cmap": "Greys", "norm": snr_norm}),
        "its wavelength (Å)": (np.where(fit.proposition > 0, lines, np.nan), {"cmap": "viridis"}),
        f"proposition map, above {fit.threshold:.2f}": (fit.proposition, classes),
    }
    rows = fit.objects
    pixel = rows.meta["PIXEL"]
    widths, heights = (2 * np.hypot(np.asarray(rows[name]) / pixel, _PADDING) for name in ("major", "minor"))
    for panel, (title, (image, style)) in zip(panels, maps.items(), strict=True):
        shown = panel.imshow(image, origin="lower", interpolation="nearest", **style)
        ticks = [0, 10 * spread, 100 * spread] if image is fit.white else None
        bar = figure.colorbar(shown, shrink=0.85, ticks=ticks, format="%.4g" if ticks is None else "%.3g")
        if image is fit.maximum:
            bar.minorformatter = LogFormatter(minor_thresholds=(2, 1))
        ellipses = EllipseCollection(
            widths,
            heights,
            np.asarray(rows["angle"]),
            units="xy",
            offsets=np.transpose([rows["x"], rows["y"]]),
            offset_transform=panel.transData,
            facecolors="none",
            edgecolors=np.where(rows["white"], "tab:orange", "tab:blue"),
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
        )
        panel.add_collection(ellipses, autolim=False)
        panel.set(title=title, xlabel="x", ylabel="y")
        panel.label_outer()
    bar.set_ticks([0, 1, 2], labels=["noise", "above", "peak"])
    return figure.saved(path)


def plot_chain(fit: Any, source: int | None = None, path: PathLike | None = None) -> Plot:
    """Draw the chain that found a source: its posterior, its parts, their centres, and its moves.

    Parameters
    ----------
    fit : Result, SelfiFit or path
        Of a search with `method="selfi"`.
    source : int, optional
        An `id` of the catalogue; by default the first.
    path : path, optional

    Returns
    -------
    Plot
        A matplotlib figure.
    """
    fit = _fit_of(fit)
    rows = fit.objects if source is None else fit.objects[fit.objects["id"] == source]
    if not len(rows):
        raise CubeflowError("the search found no source" + ("" if source is None else f" with id {source!r}"))
    row = rows[0]
    group = fit.groups[row["group"]]
    states = np.flatnonzero(fit.chains["group"] == row["group"])
    chain, samples = fit.chains[states], fit.samples[np.isin(fit.samples["state"], states)]
    figure = Plot((11, 6.5), layout="constrained")
    (posterior, centres), (count, moves) = figure.subplots(2, 2)
    figure.suptitle(f"source {row['id']}: probability {row['probability']:.2f}, {group['stage']} stage")
    posterior.plot(chain["iteration"], chain["log_posterior"] - chain["log_posterior"].max())
    posterior.set_yscale("symlog", linthresh=10)
    count.step(chain["iteration"], chain["parts"], where="mid")
    count.set_yticks(range(chain["parts"].max() + 1))
    for panel, label in ((posterior, "log posterior, from its best"), (count, "Sérsic parts")):
        panel.axvspan(0, group["burn_in"], color="grey", alpha=0.2)
        panel.set(xlabel="iteration (grey: burn-in)", ylabel=label)
    dots = centres.scatter(samples["x"], samples["y"], 8, fit.chains["iteration"][samples["state"]])
    centres.plot(row["x"], row["y"], "r+", markersize=14)
    centres.set(xlabel="x", ylabel="y", aspect="equal", adjustable="datalim")
    figure.colorbar(dots, label="iteration")
    _draw_moves(moves, group["proposed"], group["accepted"])
    return figure.saved(path)


def _draw_moves(panel: Axes, proposed: np.ndarray, accepted: np.ndarray) -> None:
    panel.bar(MOVES, proposed, color="silver", label="proposed")
    panel.bar(MOVES, accepted, label="accepted")
    panel.set_yscale("symlog")
    panel.legend(loc="lower right")


def _fit_of(fit: Any) -> SelfiFit:
    given = SelfiFit.read(fit) if isinstance(fit, str | os.PathLike) else getattr(fit, "selfi", fit)
    if not isinstance(given, SelfiFit):
        raise CubeflowError(f"fit must come from a search with method='selfi', and is a {type(fit).__name__}")
    return given

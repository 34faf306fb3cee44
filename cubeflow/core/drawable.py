"""The one way up to the plots. They know every kind of result, so they lie above all of them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Drawable:
    """Something that `viz/drawings.py` has a figure for."""

    def plot(self, path: Any = None) -> "Figure":
        """Draw it. With `path`, also save the figure there; the suffix gives the format."""
        from cubeflow.viz.drawings import draw

        return draw(self).saved(path)


class Displayed(Drawable):
    """Something that Jupyter also shows as HTML."""

    def _repr_html_(self) -> str:
        from cubeflow.viz.drawings import as_html

        return as_html(self)

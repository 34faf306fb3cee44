"""A figure that shows in Jupyter and saves itself."""

from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cubeflow.core.errors import CubeflowError


class Plot(Figure):
    """A figure that Jupyter shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()

    def saved(self, path: Any) -> "Plot":
        """Itself, once written to `path` if that is given."""
        if path is not None:
            try:
                self.savefig(Path(path).expanduser(), dpi=150)
            except (OSError, ValueError) as error:
                raise CubeflowError(f"{path}: cannot save the plot ({error})") from None
        return self

"""The error that users can act on."""

import os


class CubeflowError(ValueError):
    """A file, cube or setting that cannot be used. The message names it and gives the cause."""

    def about(self, source: object) -> "CubeflowError":
        """The same error, naming the file that it concerns."""
        if not isinstance(source, str | os.PathLike) or str(self).partition(": ")[0].endswith(
            os.fspath(source)
        ):
            return self
        return CubeflowError(f"{source}: {self}")

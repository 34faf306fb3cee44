"""The errors that users can act on. A pipeline can tell from the subclass what to do next."""

import os
from typing import Self


class CubeflowError(ValueError):
    """A file, cube or setting that cannot be used. The message names it and gives the cause."""

    def about(self, source: object) -> Self:
        """The same error, naming the file that it concerns."""
        if not isinstance(source, str | os.PathLike) or str(self).partition(": ")[0].endswith(
            os.fspath(source)
        ):
            return self
        return type(self)(f"{source}: {self}")

    def of_input(self, source: object) -> "CubeflowError":
        """Likewise, and as an `InputError` unless it already has a subclass."""
        return (InputError(str(self)) if type(self) is CubeflowError else self).about(source)


class InputError(CubeflowError):
    """A cube is missing, damaged, or cannot be searched as it is. Other cubes may still work."""


class SettingError(CubeflowError):
    """An option is unknown, out of range, or does not suit the cube or the finder. Correct the call."""


class OutputExistsError(CubeflowError):
    """Writing would replace earlier work. Skip the job, or give `overwrite`."""


class StorageError(CubeflowError):
    """The storage is out of reach, full, or in use by another run. The same call may work later."""

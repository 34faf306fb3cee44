"""Results that are a summary and some tables."""

import os
from dataclasses import fields
from io import StringIO
from pathlib import Path
from typing import Any, ClassVar

from astropy.table import Table

from cubeflow.io.write import refuse_existing, whole_file
from cubeflow.pipelines.folder import prepare

FORMAT_VERSION = 1


class SavedTables:
    """For dataclasses, whose tables it saves as `<prefix>_<name>.ecsv`, and any plot as `<prefix>.png`."""

    summary: dict[str, Any]
    prefix: ClassVar[str]

    @property
    def has_plot(self) -> bool:
        return False

    @classmethod
    def prepare(cls, folder: Path, overwrite: bool) -> None:
        """Fail now, and not after the work, if the result could not be saved."""
        prepare(folder, overwrite=True)
        refuse_existing(list(cls._paths(folder).values()), overwrite)

    @classmethod
    def _paths(cls, folder: Path) -> dict[str, Path]:
        names = [field.name for field in fields(cls) if field.name != "summary"]  # type: ignore[arg-type]
        paths = {name: folder / f"{cls.prefix}_{name}.ecsv" for name in names}
        return paths | ({"plot": folder / f"{cls.prefix}.png"} if hasattr(cls, "plot") else {})

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Write each table, with the summary in its `meta`, and any plot. Gives the paths.

        Parameters
        ----------
        folder : path
            It may be a run's own.
        overwrite : bool
        """
        paths, written = self._paths(Path(folder).expanduser()), []
        refuse_existing(list(paths.values()), overwrite)
        for name, path in paths.items():
            if (content := getattr(self, name)) is None or (name == "plot" and not self.has_plot):
                path.unlink(missing_ok=True)  # an earlier result's would pass for this one's
                continue
            with whole_file(path) as file:
                if name == "plot":
                    content().savefig(file, format="png", dpi=130)
                else:
                    meta = {"format_version": FORMAT_VERSION, **content.meta, **self.summary}
                    Table(content, meta=meta).write(text := StringIO(), format="ascii.ecsv")
                    file.write(text.getvalue().encode())
            written.append(path)
        return written

"""Results that are a summary and some tables."""

import os
from dataclasses import fields
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

from astropy.table import Table

from cubeflow.core.errors import OutputExistsError
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.tables.ecsv import ecsv_bytes
from cubeflow.run.folder.files import RECORD, prepare
from cubeflow.run.folder.ledger import replacing
from cubeflow.run.folder.outputs import written

FORMAT_VERSION = 1


class SavedTables:
    """For dataclasses, whose tables it saves as `<prefix>_<name>.ecsv`, and any plot as `<prefix>.png`."""

    summary: dict[str, Any]
    prefix: ClassVar[str]

    @property
    def has_plot(self) -> bool:
        return False

    @classmethod
    def prepare(cls, folder: str | os.PathLike[str], overwrite: bool) -> dict[str, Location]:
        """Fail if the result could not be saved, which is best known before the work. Gives the files."""
        prepare(place := Location(folder), overwrite=True)
        names = [field.name for field in fields(cls) if field.name != "summary"]  # type: ignore[arg-type]
        files = {name: place / f"{cls.prefix}_{name}.ecsv" for name in names}
        files |= {"plot": place / f"{cls.prefix}.png"} if hasattr(cls, "plot") else {}
        if not overwrite and (taken := [file for file in files.values() if file.exists()]):
            raise OutputExistsError(f"{taken[0]} already exists: give --overwrite to replace it")
        return files

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path | str]:
        """Write each table, with the summary in its `meta`, and any plot. Gives paths, or URLs as text.

        Parameters
        ----------
        folder : path or URL
            It may be a run's own.
        overwrite : bool
        """
        place, files = Location(folder), self.prepare(folder, overwrite)
        contents = {
            file: self._bytes(getattr(self, name))
            for name, file in files.items()
            if getattr(self, name) is not None and (name != "plot" or self.has_plot)
        }
        names = [file.rpartition("/")[2] for file in files.values()]
        try:
            with replacing(place, names, is_derived=(place / RECORD).is_file()):
                for file in files.values():
                    if file in contents:
                        file.write_bytes(contents[file])
                    else:
                        file.remove()  # an earlier result's would pass for this one's
        except OSError as error:
            raise cannot(place, "write there", error) from None
        return [written(file) for file in contents]

    def _bytes(self, content: Any) -> bytes:
        if callable(content):
            content().savefig(image := BytesIO(), format="png", dpi=130)
            return image.getvalue()
        meta = {"format_version": FORMAT_VERSION, **content.meta, **self.summary}
        return ecsv_bytes(Table(content, meta=meta))

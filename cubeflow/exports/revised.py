"""Save a catalogue that has gained columns: beside its run, in another format, or in the run's own place."""

from dataclasses import dataclass, replace
from typing import Any, Self

from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.exports.formats import export, tables_of
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.ecsv import ecsv_bytes
from cubeflow.run.folder.files import CATALOG
from cubeflow.run.folder.outputs import check_file, put
from cubeflow.run.result import Result


@dataclass(frozen=True)
class Revision:
    """A catalogue, and a place that is free for its new version."""

    result: Result
    place: Location
    in_place: bool

    @classmethod
    def of(cls, run: str, output: str | None, name: str, update: bool, overwrite: bool, *inputs: Any) -> Self:
        """`name` is that of the file in the run's folder, unless there is an `output`."""
        result = tables_of(run)
        if update and output is not None:
            raise CubeflowError("give either --update or --output, not both")
        if output is not None:
            place = Location(output)
        elif result.folder is None:
            raise CubeflowError(f"{Location(run)} is no run's folder, so say where to write with --output")
        else:
            place = result.folder / (CATALOG if update else name)
        if not update:
            check_file(result, place, overwrite, *inputs)
        return cls(result, place, update)

    @property
    def catalog(self) -> Table:
        """As it was."""
        return self.result.catalog

    def save(self, catalog: Table) -> Location:
        """Write it, in the format that the path's suffix names."""
        if self.in_place:  # the run then counts it as edited, and never deletes it
            self.place.write_bytes(ecsv_bytes(catalog))
        elif self.place.lower().endswith(".ecsv"):
            put(self.result, self.place, [ecsv_bytes(catalog)])
        else:
            export(replace(self.result, catalog=catalog), self.place, marks=False, overwrite=True)
        return self.place

"""The table of exports. This module loads no scientific library, so that a command's help is quick."""

from typing import NamedTuple


class Exporter(NamedTuple):
    """A format that `export` writes.

    The writer of a file takes a `Result` and gives bytes. That of a folder takes a `Result`, the folder and
    `overwrite`, and gives the `Location` to report.
    """

    name: str  # the value of `format`
    writer: str  # as "module:function" within this package, which is imported when it is needed
    suffixes: tuple[str, ...] = ()  # of a path that chooses it; the longest that fits decides
    domains: tuple[str, ...] = ("radio", "optical")
    is_folder: bool = False
    has_whole_band: bool = False  # the writer also takes `whole_band`, for an optical run


EXPORTERS = [
    Exporter("sdc2", "catalog_files:to_sdc2", domains=("radio",)),
    Exporter("votable", "catalog_files:to_votable", (".vot", ".xml")),
    Exporter("fits", "catalog_files:to_fits", (".fits",)),
    Exporter("csv", "catalog_files:to_csv", (".csv",)),
    Exporter("ds9", "catalog_files:to_ds9", (".reg",)),
    Exporter("sofia", "sofia:to_sofia", ("_cat.xml",), ("radio",), is_folder=True),
    Exporter("mpdaf", "mpdaf:to_mpdaf", is_folder=True, has_whole_band=True),
]
FORMATS = {exporter.name: exporter for exporter in EXPORTERS}

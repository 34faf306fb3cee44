"""The table of exports. This module loads no scientific library, so that a command's help is quick."""

from typing import NamedTuple


class Exporter(NamedTuple):
    """A format that `export` writes.

    The writer of a file takes a `Result` and gives bytes. One that needs the cube takes a `Result` of one
    cube, a path and `overwrite`. It writes for itself, and gives the `Location` to report.
    """

    name: str  # the value of `format`
    writer: str  # as "module:function" within this package, which is imported when it is needed
    suffixes: tuple[str, ...] = ()  # of a path that chooses it; the longest that fits decides
    domains: tuple[str, ...] = ("radio", "optical")
    needs_cube: bool = False
    options: tuple[str, ...] = ()  # those of `export` that only this writer takes
    ending: str = ""  # of the one file that it writes for a cube; empty if it writes a folder


EXPORTERS = [
    Exporter("sdc2", "catalog_files:to_sdc2", domains=("radio",)),
    Exporter("votable", "catalog_files:to_votable", (".vot", ".xml")),
    Exporter("fits", "catalog_files:to_fits", (".fits",)),
    Exporter("csv", "catalog_files:to_csv", (".csv",)),
    Exporter("ds9", "catalog_files:to_ds9", (".reg",)),
    Exporter("sofia", "sofia:to_sofia", ("_cat.xml",), ("radio",), True, ("parts",)),
    Exporter("mpdaf", "mpdaf:to_mpdaf", needs_cube=True, options=("whole_band",)),
    Exporter("clean", "clean_mask:to_clean_mask", domains=("radio",), needs_cube=True, ending=".fits"),
    Exporter("marz", "marz:to_marz", ("_marz.fits",), ("optical",), True, ending="_marz.fits"),
]
FORMATS = {exporter.name: exporter for exporter in EXPORTERS}

"""What each column holds, in the Virtual Observatory's words."""

from cubeflow.core.catalog import SKY
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.radio.measure.columns import COLUMNS

_UCDS = {name: spec.ucd for name, spec in (SKY | COLUMNS | OBJECT_COLUMNS | LINE_COLUMNS).items()}
_UCDS["mark"] = "meta.code"


def ucd_of(name: str) -> str | None:
    """The Unified Content Descriptor of a column of any of cubeflow's tables.

    >>> ucd_of("ra_err")
    'stat.error;pos.eq.ra'
    """
    ucd = _UCDS.get(name.removesuffix("_err"))
    return f"stat.error;{ucd.removesuffix(';meta.main')}" if ucd and name.endswith("_err") else ucd

"""Move the columns of a table that count pixels from one origin to another."""

import re
from collections.abc import Sequence

import numpy as np
from astropy.table import Table

_PIXELS = re.compile(r"([xyz])(_min|_max|_peak)?")


def shifted(table: Table, offset: Sequence[int] | np.ndarray) -> Table:
    """A table with (z, y, x) added to its positions and bounds. The original is not changed.

    >>> shifted(Table({"x": [1.5], "x_err": [0.1], "z_max": [7]}), (100, 0, 10)).as_array().tolist()
    [(11.5, 0.1, 107)]
    """
    table = table.copy()
    for name in table.colnames:
        if match := _PIXELS.fullmatch(name):
            table[name].value[...] += offset["zyx".index(match[1])]
    return table

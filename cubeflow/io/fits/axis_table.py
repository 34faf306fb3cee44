"""Read the extension that holds the values of a -TAB axis."""

import numpy as np
from astropy.io import fits

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header import spectral_table
from cubeflow.core.header.cards import axis_unit, number_in, text_in
from cubeflow.core.quantities import parse_unit


def add_axis_table(hdus: fits.HDUList, header: fits.Header) -> None:
    """Pack into the header the table that its cards PSn_0, PSn_1 and PSn_2 point at."""
    axes = [n for n in range(1, 10) if text_in(header, f"CTYPE{n}").upper().endswith("-TAB")]
    if not axes or spectral_table.CARD in header:
        return
    name, values, index = (text_in(header, f"PS{axes[0]}_{m}") for m in range(3))
    try:
        table = hdus[name, int(number_in(header, f"PV{axes[0]}_1", 1))]
        columns = [np.ravel(table.data[each][0]).astype(float) for each in (values, index) if each]
        unit, stated = parse_unit(table.columns[values].unit or ""), axis_unit(header, axes[0])
        if unit is not None and unit.bases:
            header[f"CUNIT{axes[0]}"] = (stated or unit).to_string()
            columns[0] *= unit.to(stated or unit)
        header[spectral_table.CARD] = spectral_table.packed(*columns)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = str(error).strip("\"'.")
        raise CubeflowError(f"axis {axes[0]} is a table of values, which cannot be read ({cause})") from None

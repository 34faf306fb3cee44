"""cubeflow's tables as astropy reads them."""

import numpy as np
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

from cubeflow.io.tables.ecsv import ecsv_bytes

TEXT = st.text('ab é",#\t', min_size=1, max_size=6).map(lambda text: f"{text.strip()}.")
ROW = st.tuples(TEXT, st.floats(), st.floats(width=32), st.integers(-(2**62), 2**62), st.booleans())


@given(st.lists(ROW, min_size=1, max_size=5))
def test_every_value_survives(tmp_path_factory, rows):
    table = Table(rows=rows, dtype=[str, "f8", "f4", "i8", bool], meta={"beam": 1.5})
    table["gaps"] = MaskedColumn(table["col1"], mask=table["col4"], unit="Jy")
    folder = tmp_path_factory.mktemp("ecsv")
    (folder / "ours.ecsv").write_bytes(ecsv_bytes(table))
    ours = Table.read(folder / "ours.ecsv")
    assert ours.meta == table.meta and ours["gaps"].unit == "Jy"
    for name in table.colnames:
        np.testing.assert_equal(ours[name].tolist(), table[name].tolist())

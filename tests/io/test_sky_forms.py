"""Positions as astropy, the CDS and HyperLEDA hold them."""

import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table

from cubeflow.io.tables.positions import as_table, sky_of

PLACES = SkyCoord(["12:02:12.2 +62:08:14", "01:00:30 -00:30:36"], unit="hourangle,deg")
TEXTS = [
    "Name,RAh,RAm,RAs,DE-,DEd,DEm,DEs,HRV\nA,12,02,12.2,+,62,08,14,1\nB,01,00,30,-,00,30,36,2\n",
    "objname;al2000;de2000\nA;12,03672222;62,1372222\nB;1,00833333;-0,51\n",
    "Name   RA   Dec  v\nNGC 4041   12 02 12.2  +62 08 14  1234\nUGC 7   01:00:30  -00:30:36  1\n",
]


@pytest.mark.parametrize("source", [PLACES.galactic, Table({"a": [1, 2], "where": PLACES.fk4}), *TEXTS])
def test_each_form_gives_the_same_places(source, tmp_path):
    if isinstance(text := source, str):
        (source := tmp_path / "list.txt").write_text(text)
    assert sky_of(as_table(source), ("ra", "dec")).separation(PLACES).arcsec.max() < 0.01

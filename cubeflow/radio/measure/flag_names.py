"""A catalogue's flags in words."""

import numpy as np
from astropy.table import Column, Table

from cubeflow.core.catalog import Flag
from cubeflow.radio.measure.columns import COLUMNS

MEANINGS = {
    Flag.SKY_EDGE: "The emission reaches the edge of the field.",
    Flag.BAND_EDGE: "The emission reaches the end of the band.",
    Flag.BLANKS: "The emission covers flagged voxels, whose flux is missing.",
    Flag.CONTINUUM: "A continuum baseline was subtracted under the source.",
    Flag.UNRESOLVED: "The size is within two errors of zero, so the data say little of the shape.",
    Flag.PRIOR_SIZE: "The HI size is mostly what the regressor learnt to expect.",
    Flag.PRIOR_WIDTH: "The line width is mostly what the regressor learnt to expect.",
    Flag.PRIOR_INCLINATION: "The inclination is mostly what the regressor learnt to expect.",
    Flag.PRIOR_PA: "The position angle is mostly what the regressor learnt to expect.",
    Flag.OUT_OF_RANGE: "The source is unlike the regressor's training, so the mask measured it.",
    Flag.BLENDED: "The emission touches another source's, and the two were divided.",
    Flag.ABSORPTION: "An absorption line lies against the source, and lowers its flux.",
}


def flag_names(flags: np.ndarray) -> np.ndarray:
    """The names of each value's bits.

    >>> flag_names([0, 5]).tolist()
    ['none', 'SKY_EDGE|BLANKS']
    """
    values, which = np.unique(np.asarray(flags, int), return_inverse=True)
    names = ["|".join(str(bit.name) for bit in Flag if value & bit) or "none" for value in values.tolist()]
    return np.array(names, str)[which]


def name_flags(catalog: Table) -> None:
    """Bring the column `flags` into line with `flag`, in place."""
    if {"flag", "flags"} <= set(catalog.colnames):
        catalog["flags"] = Column(flag_names(catalog["flag"]), description=COLUMNS["flags"].description)

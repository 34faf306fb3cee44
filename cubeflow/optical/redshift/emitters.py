"""An object and its lines, before they are measured."""

from dataclasses import dataclass, field

import numpy as np

from cubeflow.optical.redshift.line_profiles import Fit

INSEPARABLE = 0.6  # the squared correlation of two lines' profiles


@dataclass
class Line:
    """A line of an emitter, before it is measured."""

    name: str
    fit: Fit
    snr: float
    odds: float  # in logs
    guided: bool = False


@dataclass
class Emitter:
    """An object with lines, of which the first leads."""

    peak: int
    x: float
    y: float
    size: float
    lines: list[Line]
    redshift_probability: float = np.nan
    unlisted: list[Line] = field(default_factory=list)  # too faint to list, but not to blend
    host: int = -1  # the white-light source whose own spectrum gave the lines

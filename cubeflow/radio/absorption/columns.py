"""The columns of the table of absorption lines."""

from cubeflow.core.catalog import FLAG, FLUX, ID, RELIABILITY, SNR, ColumnSpec
from cubeflow.radio.measure.columns import COLUMNS

SPIN_KELVIN = 100
ABSORPTION_COLUMNS = {
    "id": ID.described("Row number from 1, in falling snr"),
    **{name: COLUMNS[name] for name in ("name", "x", "y", "z", "ra", "dec", "freq", "velocity")},
    "flux": FLUX.described("Integrated flux, which is negative"),
    "snr": SNR.described("Signal-to-noise ratio against the scatter around the line"),
    "reliability": RELIABILITY.described("Probability that the line is real"),
    "flag": FLAG,
    "w20": COLUMNS["w20"],
    "w50": COLUMNS["w50"],
    "depth": ColumnSpec("Peak depth, in the cube's unit", "phot.flux.density;spect.line", has_error=True),
    "continuum_level": ColumnSpec(
        "Of the continuum behind the line, in the cube's unit", "phot.flux.density"
    ),
    "tau": ColumnSpec(
        "Peak optical depth, for a covering factor of 1", "phys.absorption.opticalDepth", has_error=True
    ),
    "tau_integral": ColumnSpec(
        "Optical depth integrated over rest-frame velocity", "phys.absorption.opticalDepth", "km/s", True
    ),
    "column_density": ColumnSpec(
        f"Of HI, for a spin temperature of {SPIN_KELVIN} K", "phys.columnDensity", "cm-2", True
    ),
    "saturated": ColumnSpec(
        "Whether the optical depths and the column density are lower limits", "meta.code", dtype=bool
    ),
    "source": ColumnSpec(
        "The id of the galaxy whose emission surrounds the line, or 0", "meta.id.parent", dtype=int
    ),
}

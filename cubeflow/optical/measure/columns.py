"""The columns of an optical search's two tables."""

from cubeflow.core.catalog import (
    FLAG,
    FLUX,
    ID,
    NAME,
    PIXELS,
    REDSHIFT,
    RELIABILITY,
    SKY,
    SNR,
    VOXEL_SUM,
    ColumnSpec,
)
from cubeflow.core.flux import LINE_FLUX

_WAVELENGTH = ColumnSpec("Observed; meta['medium'] says air or vacuum", "em.wl", "Angstrom", True)
_FLUX = FLUX._replace(unit=LINE_FLUX)
LINE_COLUMNS = {
    "source": ColumnSpec("The id of the object in the catalogue", "meta.id.parent", dtype=int),
    "name": NAME.described("Of the line, if the object has a redshift"),
    **PIXELS,
    "wavelength": _WAVELENGTH,
    "flux": _FLUX.described("Of the whole source, and of both members of a close doublet"),
    "fwhm": ColumnSpec(
        "Observed, with the line spread function; of each member of a doublet",
        "spect.line.width",
        "Angstrom",
        True,
    ),
    "intrinsic_fwhm": ColumnSpec("Without the line spread function", "spect.line.width", "km/s", True),
    "flux_blue": _FLUX.described("Of a doublet's blue member, or of Lyalpha's blue peak"),
    "flux_red": _FLUX.described("Of the red one"),
    "doublet_ratio": ColumnSpec("flux_red over flux_blue", "phot.flux;arith.ratio", has_error=True),
    "asymmetry": ColumnSpec(
        "Of Lyalpha or an unnamed line: its red half-width over its blue one, as observed",
        "spect.line.asymmetry",
        has_error=True,
    ),
    "equivalent_width": ColumnSpec("Observed; positive for emission", "spect.line.eqWidth", "Angstrom", True),
    "snr": SNR.described("Signal-to-noise ratio of the line alone"),
    "significance": SNR.described(
        "snr for a sure line; else the snr at which a lone line is about as reliable"
    ),
    "reliability": RELIABILITY.described("Probability that the line is real"),
    "guided": ColumnSpec("Whether it took the object's redshift to find the line", "meta.code", dtype=bool),
    "flag": FLAG,
    "voxel_sum": VOXEL_SUM.described("The flux as a sum of voxels, in the cube's unit"),
}
OBJECT_COLUMNS = {
    "id": ID.described("Row number from 1: emitters in falling snr, then the sources without lines"),
    "name": NAME,
    "x": PIXELS["x"],
    "y": PIXELS["y"],
    "z": PIXELS["z"].described("Of the strongest line, 0-based plane"),
    "ra": SKY["ra"],
    "dec": SKY["dec"],
    "line": ColumnSpec("The name of the strongest line, if the object has a redshift", dtype=str),
    "wavelength": _WAVELENGTH.described("Of the strongest line"),
    "flux": _FLUX.described("Of the strongest line"),
    "snr": SNR.described("Of the strongest line"),
    "reliability": RELIABILITY,
    "flag": FLAG,
    "redshift": REDSHIFT.described("From vacuum wavelengths, in the cube's frame of rest"),
    "redshift_probability": ColumnSpec(
        "That the redshift is right, to 500 km/s or a quasar's 3,000", "stat.probability"
    ),
    "n_lines": ColumnSpec("Rows in the table of lines", "meta.number", dtype=int),
    "n_parts": ColumnSpec(
        "Knots of a resolved source; 0 if the source is compact, and a model gave its fluxes",
        "meta.number",
        dtype=int,
    ),
    "continuum": ColumnSpec("Whether the white-light image shows the source", "meta.code", dtype=bool),
    "continuum_snr": SNR.described("In the white-light image"),
    "size": ColumnSpec(
        "FWHM with the seeing, in the strongest line or else in white light", "phys.angSize", "arcsec"
    ),
    "kind": ColumnSpec("star, galaxy or quasar; empty if unknown", "src.class", dtype=str),
    "magnitude": ColumnSpec("AB, of the whole source over the whole band", "phot.mag", "mag", True),
    "redshift_1": ColumnSpec("The search's own redshift, which stays when you set another", "src.redshift"),
    "redshift_2": ColumnSpec("The likeliest redshift but the listed one", "src.redshift"),
    "redshift_2_probability": ColumnSpec("That redshift_2 is right", "stat.probability"),
    "redshift_3": ColumnSpec("The next likeliest", "src.redshift"),
    "redshift_3_probability": ColumnSpec("That redshift_3 is right", "stat.probability"),
}

# The tables of objects at known places.
_PLACED = {name: OBJECT_COLUMNS[name]._replace(has_error=False) for name in ("x", "y", "ra", "dec")}
_OF_SPECTRUM = ("kind", "redshift", "redshift_probability", "magnitude", "line", "wavelength", "flux", "snr")
KNOWN_COLUMNS = {
    "id": ID.described("The list's, or the label in the segmentation map, or else the row number from 1"),
    "name": NAME.described("The list's, or else from the position"),
    **_PLACED,
    **{name: OBJECT_COLUMNS[name] for name in _OF_SPECTRUM},
    "n_lines": ColumnSpec("Lines that are detected", "meta.number", dtype=int),
    "continuum_snr": SNR.described("Of the mean of the spectrum"),
    "size": OBJECT_COLUMNS["size"].described(
        "FWHM with the seeing, of the profile that weighted the spectrum"
    ),
    "flag": FLAG,
    "blended_with": ColumnSpec("The id of the object that it cannot be parted from", "meta.id.cross"),
    **{name: spec for name, spec in OBJECT_COLUMNS.items() if name.startswith(("redshift_2", "redshift_3"))},
}
_OF_SHAPE = (
    "fwhm",
    "intrinsic_fwhm",
    "flux_blue",
    "flux_red",
    "doublet_ratio",
    "asymmetry",
    "equivalent_width",
)
FITTED_LINE_COLUMNS = {
    **{name: LINE_COLUMNS[name] for name in ("source", "name", "wavelength", "flux")},
    "flux_limit": ColumnSpec(
        "If not detected: max(flux, 0) + sigma * flux_err", "phot.flux;stat.max", LINE_FLUX
    ),
    "snr": SNR.described("Of the flux, for a line of this shape"),
    "detected": ColumnSpec("Whether snr reaches sigma", "meta.code", dtype=bool),
    **{name: LINE_COLUMNS[name] for name in (*_OF_SHAPE, "z", "flag", "voxel_sum")},
}

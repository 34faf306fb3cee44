"""The columns of a radio catalogue."""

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

COLUMNS = {
    "id": ID.described("Row number from 1, in falling snr; the source's value in the labelled mask"),
    "name": NAME,
    **PIXELS,
    "ra": SKY["ra"],
    "dec": SKY["dec"],
    "freq": ColumnSpec("Observed frequency of the centre", "em.freq", "Hz", True),
    "velocity": ColumnSpec(
        "Optical velocity from the header's rest frequency, in the cube's frame of rest",
        "spect.dopplerVeloc.opt",
        "km/s",
        True,
    ),
    "redshift": REDSHIFT,
    "line": ColumnSpec("The transition, or unknown", "meta.id;spect.line", dtype=str),
    "rest_freq": ColumnSpec("Rest frequency of the line", "em.freq;spect.line", "Hz"),
    "flux": FLUX,
    "flux_kms": FLUX.described("The flux per rest-frame velocity")._replace(unit="Jy km/s"),
    "flux_kelvin": FLUX.described("The flux as brightness temperature")._replace(unit="K km arcsec2 / s"),
    "line_luminosity": ColumnSpec(
        "L-prime, at the distance that meta['cosmology'] gives",
        "phys.luminosity;spect.line",
        "K km pc2 / s",
        True,
    ),
    "hi_mass": ColumnSpec(
        "At the distance that meta['cosmology'] gives", "phys.mass;em.line.HI", "solMass", True
    ),
    "snr": SNR,
    "reliability": RELIABILITY,
    "flag": FLAG,
    "flags": FLAG.described("The names of those bits")._replace(dtype=str),
    "group": ColumnSpec(
        "The least id among the rows that were split from one mask; 0 if not blended",
        "meta.id.parent",
        dtype=int,
    ),
    "w20": ColumnSpec("Rest-frame width at 20% of the peak", "spect.line.width", "km/s", True),
    "w50": ColumnSpec("Rest-frame width at 50% of the peak", "spect.line.width", "km/s", True),
    "major": ColumnSpec(
        "FWHM along the major axis from second moments, before the beam", "phys.angSize", "arcsec", True
    ),
    "hi_size": ColumnSpec(
        "Diameter at 1 solar mass of HI per square parsec, before the beam", "phys.angSize", "arcsec", True
    ),
    "pa": ColumnSpec(
        "Position angle of the receding side, from north through east", "pos.posAng", "deg", True
    ),
    "inclination": ColumnSpec(
        "From the axis ratio before the beam; 0 is face-on", "src.orbital.inclination", "deg", True
    ),
    "ell_major": ColumnSpec("FWHM of the map's ellipse, with the beam", "phys.angSize", "arcsec", True),
    "ell_minor": ColumnSpec("Likewise along its minor axis", "phys.angSize", "arcsec", True),
    "ell_pa": ColumnSpec("Of the ellipse's major axis, from north through east", "pos.posAng", "deg", True),
    "peak_flux": ColumnSpec("The highest channel of the spectrum", "phot.flux.density;stat.max", None, True),
    "peak_intensity": ColumnSpec(
        "The highest pixel of moment 0", "spect.line.intensity;stat.max", "K km/s", True
    ),
    "peak_voxel": ColumnSpec("The highest voxel in the mask", "phot.flux.density;stat.max"),
    "rms": ColumnSpec("The local noise of a voxel", "instr.det.noise"),
    "profile": ColumnSpec(
        "The function fitted to the spectrum: gaussian, busy or none", "meta.code", dtype=str
    ),
    "freq_fit": ColumnSpec("Midway between the fit's points at half its peak", "em.freq", "Hz", True),
    "velocity_fit": ColumnSpec("Likewise as an optical velocity", "spect.dopplerVeloc.opt", "km/s", True),
    "w20_fit": ColumnSpec("The fit's rest-frame width at 20% of its peak", "spect.line.width", "km/s", True),
    "w50_fit": ColumnSpec("The fit's rest-frame width at 50% of its peak", "spect.line.width", "km/s", True),
    "peak_fit": ColumnSpec("The fit's highest flux density", "phot.flux.density;stat.max", None, True),
    "flux_fit": FLUX.described("Integrated flux under the fit"),
    "measured_by": ColumnSpec(
        "Whether the flux is the regressor's (net) or the mask's (mask)", "meta.code", dtype=str
    ),
    "flux_mask": FLUX.described("Integrated flux in the mask"),
    "flux_net": FLUX.described("Integrated flux from the regressor"),
    "voxel_sum": VOXEL_SUM,
    "n_voxels": ColumnSpec("Voxels in the mask", "meta.number", dtype=int),
    **{
        f"{axis}_{end}": ColumnSpec(
            f"{word} {axis} of the mask", f"pos.cartesian.{axis};stat.{end}", dtype=int
        )
        for axis in "xyz"
        for end, word in (("min", "First"), ("max", "Last"))
    },
}
# Only where the header names no line.
BLIND_COLUMNS = {
    "line_candidates": ColumnSpec(
        "The likeliest lines, with redshift and probability", "meta.note", dtype=str
    ),
    "redshift_probability": ColumnSpec("That the line and the redshift are right", "stat.probability"),
    "known_redshift": ColumnSpec("The one that the user gave, to identify the line", "src.redshift"),
    "partner": ColumnSpec("The id of another line of this galaxy, or 0", "meta.id.assoc", dtype=int),
}

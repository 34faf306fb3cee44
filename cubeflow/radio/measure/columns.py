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
        "Optical velocity, c × redshift, in the cube's frame of rest", "spect.dopplerVeloc.opt", "km/s", True
    ),
    "redshift": REDSHIFT,
    "flux": FLUX,
    "hi_mass": ColumnSpec(
        "At the distance that meta['cosmology'] gives", "phys.mass;em.line.HI", "solMass", True
    ),
    "snr": SNR,
    "reliability": RELIABILITY,
    "flag": FLAG,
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

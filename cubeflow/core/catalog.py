"""The catalogue's columns and flags."""

from enum import IntFlag

FORMAT_VERSION = 1


class Flag(IntFlag):
    """The bits of the `flag` column."""

    SKY_EDGE = 1  # the mask reaches the edge of the field
    BAND_EDGE = 2  # the mask reaches the end of the band
    BLANKS = 4  # the mask holds flagged voxels, whose flux is missing
    CONTINUUM = 8  # a continuum baseline was subtracted under the mask
    UNRESOLVED = 16  # the size is within two errors of zero, so the data say little of the shape
    PRIOR_SIZE = 32  # the regressor's `hi_size` is mostly what it learnt to expect
    PRIOR_WIDTH = 64  # likewise `w20`
    PRIOR_INCLINATION = 128
    PRIOR_PA = 256
    OUT_OF_RANGE = 512  # the cube or the source is unlike the regressor's training, so the mask measured it


# Name: (unit, description, whether it has an `_err` column). None is a unit that depends on the cube.
COLUMNS: dict[str, tuple[str | None, str, bool]] = {
    "id": ("", "Row number from 1, in falling snr; the source's value in the labelled mask", False),
    "name": ("", "From the position", False),
    "x": ("", "Centre, 0-based pixel", True),
    "y": ("", "Centre, 0-based pixel", True),
    "z": ("", "Centre, 0-based channel", True),
    "ra": ("deg", "Right ascension in the cube's frame; the error is an angle on the sky", True),
    "dec": ("deg", "Declination in the cube's frame", True),
    "freq": ("Hz", "Observed frequency of the centre", True),
    "velocity": ("km/s", "Optical velocity, c × redshift, in the cube's frame of rest", True),
    "redshift": ("", "In the frame of rest that meta['redshift_frame'] names", True),
    "flux": (None, "Integrated flux", True),
    "hi_mass": ("solMass", "At the distance that meta['cosmology'] gives", True),
    "snr": ("", "Signal-to-noise ratio of the best template", False),
    "reliability": ("", "Probability that the source is real", False),
    "flag": ("", "Sum of the bits of cubeflow.Flag", False),
    "w20": ("km/s", "Rest-frame width at 20% of the peak", True),
    "w50": ("km/s", "Rest-frame width at 50% of the peak", True),
    "major": ("arcsec", "FWHM along the major axis from second moments, before the beam", True),
    "hi_size": ("arcsec", "Diameter at 1 solar mass of HI per square parsec, before the beam", True),
    "pa": ("deg", "Position angle of the receding side, from north through east", True),
    "inclination": ("deg", "From the axis ratio before the beam; 0 is face-on", True),
    "measured_by": ("", "Whether the flux is the regressor's (net) or the mask's (mask)", False),
    "flux_mask": (None, "Integrated flux in the mask", True),
    "flux_net": (None, "Integrated flux from the regressor", True),
    "voxel_sum": (None, "Sum of the voxels in the mask, in the cube's unit", True),
    "n_voxels": ("", "Voxels in the mask", False),
    **{
        f"{axis}_{end}": ("", f"{word} {axis} of the mask", False)
        for axis in "xyz"
        for end, word in (("min", "First"), ("max", "Last"))
    },
}

# The IVOA's Unified Content Descriptors, for the columns of any of cubeflow's tables.
_UCDS = {
    **{"id": "meta.id;meta.main", "name": "meta.id", "source": "meta.id.parent"},
    **{axis: f"pos.cartesian.{axis};instr.pixel" for axis in "xyz"},
    **{f"{axis}_{end}": f"pos.cartesian.{axis};stat.{end}" for axis in "xyz" for end in ("min", "max")},
    **{"ra": "pos.eq.ra;meta.main", "dec": "pos.eq.dec;meta.main"},
    **{"l": "pos.galactic.lon", "b": "pos.galactic.lat", "lon": "pos", "lat": "pos"},
    **{"freq": "em.freq", "wavelength": "em.wl", "velocity": "spect.dopplerVeloc.opt"},
    **{
        "redshift": "src.redshift",
        "hi_mass": "phys.mass;em.line.HI",
        "redshift_probability": "stat.probability",
    },
    **dict.fromkeys(("flux", "flux_mask", "flux_net"), "phot.flux;spect.line"),
    **dict.fromkeys(("snr", "significance", "continuum_snr"), "stat.snr"),
    **dict.fromkeys(("w20", "w50", "fwhm"), "spect.line.width"),
    **dict.fromkeys(("major", "hi_size", "size"), "phys.angSize"),
    **dict.fromkeys(("n_voxels", "n_lines"), "meta.number"),
    **dict.fromkeys(("measured_by", "guided", "continuum", "mark"), "meta.code"),
    **{"reliability": "stat.probability", "flag": "meta.code.qual", "voxel_sum": "phot.flux.density"},
    **{"pa": "pos.posAng", "inclination": "src.orbital.inclination"},
}


def ucd_of(name: str) -> str | None:
    """What a column holds, in the Virtual Observatory's words.

    >>> ucd_of("ra_err")
    'stat.error;pos.eq.ra'
    """
    ucd = _UCDS.get(name.removesuffix("_err"))
    return f"stat.error;{ucd.removesuffix(';meta.main')}" if ucd and name.endswith("_err") else ucd

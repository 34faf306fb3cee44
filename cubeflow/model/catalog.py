"""The catalogue's columns and flags."""

from enum import IntFlag

FORMAT_VERSION = 1


class Flag(IntFlag):
    """The bits of the `flag` column."""

    SKY_EDGE = 1  # the mask reaches the edge of the field
    BAND_EDGE = 2  # the mask reaches the end of the band
    BLANKS = 4  # the mask holds flagged voxels, whose flux is missing
    CONTINUUM = 8  # a continuum baseline was subtracted under the mask
    UNRESOLVED = 16  # the size is within two errors of zero, so the shape means little


# Name: (unit, description, whether it has an `_err` column). None is a unit that depends on the cube.
COLUMNS: dict[str, tuple[str | None, str, bool]] = {
    "id": ("", "Row number from 1, in falling snr; the source's value in the labelled mask", False),
    "name": ("", "From the position", False),
    "x": ("", "Flux-weighted centre, 0-based pixel", True),
    "y": ("", "Flux-weighted centre, 0-based pixel", True),
    "z": ("", "Flux-weighted centre, 0-based channel", True),
    "ra": ("deg", "Right ascension in the cube's frame; the error is an angle on the sky", True),
    "dec": ("deg", "Declination in the cube's frame", True),
    "freq": ("Hz", "Observed frequency of the centre", True),
    "velocity": ("km/s", "Optical velocity, c × redshift, in the cube's frame of rest", True),
    "flux": (None, "Integrated flux in the mask", True),
    "snr": ("", "Signal-to-noise ratio of the best template", False),
    "reliability": ("", "Probability that the source is real", False),
    "flag": ("", "Sum of: 1 sky edge, 2 band edge, 4 blanks, 8 continuum, 16 unresolved", False),
    "w20": ("km/s", "Rest-frame width at 20% of the peak", True),
    "w50": ("km/s", "Rest-frame width at 50% of the peak", True),
    "major": ("arcsec", "FWHM along the major axis from second moments, before the beam", True),
    "hi_size": ("arcsec", "Diameter at 1 solar mass of HI per square parsec, before the beam", True),
    "pa": ("deg", "Position angle of the receding side, from north through east", True),
    "inclination": ("deg", "From the axis ratio before the beam; 0 is face-on", True),
    "voxel_sum": (None, "Sum of the voxels in the mask, in the cube's unit", True),
    "n_voxels": ("", "Voxels in the mask", False),
    **{
        f"{axis}_{end}": ("", f"{word} {axis} of the mask", False)
        for axis in "xyz"
        for end, word in (("min", "First"), ("max", "Last"))
    },
}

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

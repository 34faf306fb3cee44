"""The numbers that decide a measurement, in one object a stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LineFit:
    """A line along the spectrum."""

    baseline_kms: float = 2200  # tuned: on either side; it restores what the continuum took of the line
    flat_snr: float = 9  # tuned: above this, the weights flatten toward an aperture
    tied_kms: float = 35  # tuned: σ of a line's velocity about that of the leading line
    tied_width: float = 0.15  # tuned: likewise of its log width
    share_spread: float = 0.1  # derived: density moves [OII]'s red share from 0.6 to 0.3
    most_share_error: float = 0.25  # derived: two errors span half of all that a share can be
    most_asymmetry_error: float = 0.7  # derived: in logs, a factor of 2


LINE_FIT = LineFit()


@dataclass(frozen=True)
class Extraction:
    """A source's spectrum, from the cube."""

    reach: float = 1.4  # derived: in FWHM; a Moffat of β 2.8 has 99.6% of its squared weight within it
    widest: float = 6  # chosen: in seeing discs, the greatest FWHM
    usual_size: float = 1.2  # chosen: in seeing discs, the FWHM of a source too faint to show its own
    wings: float = 3  # derived: in FWHM; beyond it that Moffat is below 0.2% of its peak
    most_neighbours: int = 12  # chosen: the nearest, with which a source is fitted
    inseparable: float = 0.85  # derived: the squared correlation at which errors grow 2.6 times
    ridge: float = 1e-4  # chosen: it keeps a crowd's equations solvable
    compact: float = 2  # chosen: in seeing discs; a wider source is not told from the light around it
    diffuse: float = 0.25  # chosen: that light, as a share of a source's peak, from which it is fitted too
    diffuse_snr: float = 2  # chosen: in a pixel of white light, below which it is no light
    leak: float = 0.3  # chosen: the error of the light that is taken out for a neighbour, as a share


EXTRACTION = Extraction()


@dataclass(frozen=True)
class SpectrumLines:
    """Every line of one spectrum."""

    shaped_snr: float = 4  # chosen: from here, a line has a centre and a width of its own
    narrow_kms: float = 200  # chosen: the FWHM of a limit, if the object shows no line
    winged_snr: float = 15  # chosen: from here, a broad line is fitted with a core and wings
    wing_factor: float = 2.5  # chosen: between the widths of those parts
    most_unnamed: int = 10  # chosen


SPECTRUM_LINES = SpectrumLines()


@dataclass(frozen=True)
class Segments:
    """A sharper image as the sources' profiles."""

    image_fwhm: float = 0.1  # chosen: in arcsec, about that of HST's cameras
    margin: int = 20  # chosen: in pixels; sources this far outside the field still light it up
    cells_per_fwhm: float = 2.5  # chosen: of the seeing; the image is shared among cells at least this fine
    most_offset: float = 2  # chosen: in seeing discs, between the image's astrometry and the cube's
    offset_gain: float = 50  # chosen: in χ², which an offset must gain; correlated noise can give about 30
    bright_snr: float = 20  # chosen: a pixel of white light above this counts by its logarithm


SEGMENTS = Segments()

"""The numbers that decide a measurement, in one object a stage.

Each is derived, cited, or tuned. A tuned one was set by hand, by judgement or on simulated fields, and no
script fits it. `tests/benchmarks/count_numbers.py` counts them.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class LineFit:
    """A line along the spectrum."""

    baseline_kms: float = 2200  # tuned: on either side; it restores what the continuum took of the line
    flat_snr: float = 9  # tuned: above this, the weights flatten toward an aperture
    tied_kms: float = 35  # tuned: σ of a line's velocity about that of the leading line
    tied_width: float = 0.15  # tuned: likewise of its log width
    softening: float = 0.3  # tuned: of the line spread, added so that any width has a logarithm
    broad_shift: float = 0.3  # tuned: of a broad line's width, by which its centre may miss the galaxy's
    share_spread: float = 0.1  # derived: density moves [OII]'s red share from 0.6 to 0.3
    most_share_error: float = 0.25  # derived: two errors span half of all that a share can be
    most_asymmetry_error: float = 0.7  # derived: in logs, a factor of 2


LINE_FIT = LineFit()


@dataclass(frozen=True)
class Extraction:
    """A source's spectrum, from the cube."""

    reach: float = 1.4  # derived: in FWHM; a Moffat of β 2.8 has 99% of its squared weight within it
    widest: float = 6  # tuned: in seeing discs, the greatest FWHM
    usual_size: float = 1.2  # tuned: in seeing discs, the FWHM of a source too faint to show its own
    size_scatter: float = 0.2  # tuned: in logs, of the size at which a white-light source was found
    wings: float = 3  # derived: in FWHM; beyond it that Moffat is below 0.2% of its peak
    most_neighbours: int = 12  # tuned: the nearest, with which a source is fitted
    inseparable: float = 0.85  # derived: the squared correlation at which errors grow 2.6 times
    compact: float = 2  # tuned: in seeing discs; a wider source is not told from the light around it
    diffuse: float = 0.25  # tuned: that light, as a share of a source's peak, from which it is fitted too
    diffuse_snr: float = 2  # tuned: in a pixel of white light, below which it is no light
    leak: float = 0.3  # tuned: the error of the light that is taken out for a neighbour, as a share


EXTRACTION = Extraction()


@dataclass(frozen=True)
class SpectrumLines:
    """Every line of one spectrum."""

    shaped_snr: float = 4  # tuned: from here, a line has a centre and a width of its own
    narrow_kms: float = 200  # tuned: the FWHM of a limit, if the object shows no line
    winged_snr: float = 15  # tuned: from here, a broad line is fitted with a core and wings
    wing_factor: float = 2.5  # tuned: between the widths of those parts
    most_unnamed: int = 10  # tuned


SPECTRUM_LINES = SpectrumLines()


@dataclass(frozen=True)
class Segments:
    """A sharper image as the sources' profiles."""

    image_fwhm: float = 0.1  # tuned: in arcsec, about that of HST's cameras
    margin: int = 20  # tuned: in pixels; sources this far outside the field still light it up
    cells_per_fwhm: float = 2.5  # tuned: of the seeing; the image is shared among cells at least this fine
    most_offset: float = 2  # tuned: in seeing discs, between the image's astrometry and the cube's
    offset_gain: float = 50  # tuned: in χ², which an offset must gain; correlated noise can give about 30
    bright_snr: float = 20  # tuned: a pixel of white light above this counts by its logarithm


SEGMENTS = Segments()


@dataclass(frozen=True)
class OnSky:
    """A line's image, as a round galaxy."""

    usual_radius: float = 0.35  # tuned: half-light, in seeing discs
    radius_spread: float = 0.8  # tuned: its scatter in logs
    softening: float = 0.12  # tuned: seeing discs added to a radius, so that a point source has a logarithm
    unseen: float = 0.05  # tuned: the share of the flux by which a galaxy's outskirts may miss the model's
    extrapolated: float = 0.3  # tuned: the error of the flux that the model puts beyond the data


ON_SKY = OnSky()

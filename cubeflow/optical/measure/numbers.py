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
    wings: float = 3  # derived: in FWHM; beyond it that Moffat is below 0.2% of its peak
    most_neighbours: int = 12  # chosen: the nearest, with which a source is fitted
    inseparable: float = 0.85  # derived: the squared correlation at which errors grow 2.6 times
    ridge: float = 1e-4  # chosen: it keeps a crowd's equations solvable
    leak: float = 0.3  # chosen: the error of the light that is taken out for a neighbour, as a share


EXTRACTION = Extraction()


@dataclass(frozen=True)
class SpectrumLines:
    """Every line of one spectrum."""

    shaped_snr: float = 4  # chosen: from here, a line has a centre and a width of its own
    blind_snr: float = 5.5  # derived: noise reaches it in one spectrum of 10,000 of MUSE's length
    narrow_kms: float = 200  # chosen: the FWHM of a limit, if the object shows no line
    most_unnamed: int = 10  # chosen


SPECTRUM_LINES = SpectrumLines()

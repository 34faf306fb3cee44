"""The numbers that decide a redshift, in one object a stage.

Each is derived, cited, or tuned. A tuned one was set by hand, by judgement or on simulated fields, and no
script fits it. `tests/benchmarks/count_numbers.py` counts them.
"""

from dataclasses import dataclass
from typing import NamedTuple

RIDGE = 1e-4  # tuned: added to the diagonal of normal equations, it keeps blends solvable


@dataclass(frozen=True)
class Priors:
    """What is believed before a spectrum is seen."""

    star_kms: float = 200  # tuned: σ of the stars' velocities, which the Milky Way's halo sets
    resolved_star: float = 0.01  # tuned: the odds that a source wider than the seeing is a star all the same
    ruled_out: float = 0.002  # tuned: the odds that remain for what the user's range or list excludes
    listed_share: float = 0.1  # tuned: of the emitters, for the kind that a user's list describes
    added_ratio: float = 0.003  # tuned: a user's own line over the strongest, in the other kinds
    added_dex: float = 0.5  # tuned: the scatter of its ratio to any other
    telling_ratio: float = 0.03  # tuned: of the strongest line, from which a line can confirm a redshift
    given_kms: float = 150  # tuned: σ of a redshift that the user gives
    given_reach_kms: float = 1000  # tuned: how far from it the spectrum may yet put the object


PRIORS = Priors()


class Templates(NamedTuple):
    """The fit of templates at every redshift. Numba reads this, and its cache does not notice a change."""

    finest_kms: float = 100  # derived: a fifth of the 500 km/s within which a redshift counts as right
    feature_error: float = 0.25  # tuned: how far a template may be from a feature, as a share of it
    continuum_error: float = 0.03  # tuned: likewise of the continuum
    broad_pixels: float = 6  # tuned: so many pixels of a broad feature err together
    model_error: float = 0.02  # tuned: the share of the best fit's evidence that makes one e-fold in the odds
    tie: float = 0.3  # tuned: the scatter of the features' strength about that which the continuum implies
    least_error_kms: tuple[float, ...] = (20, 30, 400)  # tuned: of a star, a galaxy and a quasar


TEMPLATES = Templates()


@dataclass(frozen=True)
class Hosts:
    """A white-light object's own lines, and the peaks on it."""

    least_snr: float = 15  # tuned: of a whole spectrum; a fainter continuum says nothing of the redshift
    lump: float = 0.5  # tuned: with this share of its peak around it, a source is part of something larger
    continuum_kms: float = 3000  # tuned: σ of the continuum around narrow lines
    continuum_errors: tuple[float, float] = (0.1, 0.015)  # tuned: as shares, without templates and with them
    misfit: float = 0.3  # tuned: the error of a line's shape and of the absorption under it, as a share
    glow: float = 0.7  # tuned: in σ, what the sky may leave in a band where it makes all the noise
    leeway: float = 1.5  # tuned: in S/N, between a peak and the same line in its host's spectrum
    unlisted: float = 0.15  # tuned: of the leading line's S/N; an object has weaker lines that no list holds
    central: float = 0.35  # tuned: of the host's FWHM, within which a peak is at its centre


HOSTS = Hosts()


@dataclass(frozen=True)
class Naming:
    """Which line a peak is."""

    unknown: float = 0.004  # tuned: the abundance of lines that the list lacks, or that have no usual ratios
    faint_snr: float = 5.5  # tuned: below it, only the usual names are tried
    perfect_snr: float = 30  # tuned: no line follows a form more closely than one part in this
    shape_odds: float = 10  # tuned: that a lone line needs against a plain profile
    blend: float = 1.3  # tuned: in FWHM; a nearer line is part of the peak
    merged_kms: float = 600  # tuned: a line this broad may be Hα and [NII]
    blend_reach_kms: float = 4000  # tuned: on either side of such a blend
    blend_odds: float = 100  # tuned: a blend fits many shapes, so it needs these odds over any one line
    nucleus_contrast: float = 2.5  # tuned: of a nucleus's broad lines to its narrow ones, in width


NAMING = Naming()


class RatioOdds(NamedTuple):
    """The ways in which a spectrum may lack the usual ratios. Numba reads this too."""

    stray: float = 0.08  # tuned: this share of ratios scatter more
    stray_widening: float = 3.0  # tuned: by this much
    artefact: float = 1e-3  # tuned: the chance of a sky residual, or of another object's line, at any place
    absent: float = 0.01  # tuned: absorption or a blank can remove any line
    bare: float = 0.02  # tuned: of galaxies lack many lines at once, apart from the tied ones
    tied_dex: float = 0.2  # derived: it parts the scatters of `ratios.TIED` from all the others


RATIO_ODDS = RatioOdds()


@dataclass(frozen=True)
class Grouping:
    """From the peaks that no host explains to objects."""

    least_reliability: float = 0.04  # tuned: other lines seldom lift a less reliable peak
    least_odds: float = -4.0  # tuned: in logs; a less likely peak is given no redshift
    extent: float = 0.8  # tuned: of an emitter's FWHM; a nearer peak lies on it
    claim_kms: float = 130  # tuned: a peak this near to where a line is expected is that line
    same_kms: float = 350  # tuned: a nearer peak in the same place is a part of the line
    lyman_kms: float = 900  # tuned: the greatest width of a galaxy's Lyα, with both of its peaks


GROUPING = Grouping()

"""The numbers that shape masks. The odds of one galaxy or two are learnt, and are in `odds.npz`."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """A change to any of the first eight calls for training the odds again."""

    # Set by hand; `tests/benchmarks/accuracy.py` checks the fluxes and scores that follow.
    finest_scale: float = 0.8  # FWHM in beams of the clip's first smoothing; each of the others doubles it
    clip_step: float = 0.5  # σ added to the clip at each scale, since a larger false patch does more harm
    footprint: float = 0.8  # radius, in its FWHM, of the template that a faint peak adds to its mask
    faint_snr: float = 8  # above it the clip finds the outline, so the template shrinks, to half at most
    weak_share: float = 1 / 3  # of the strongest peak in its mask, below which a peak adds no template
    # Tuned for the share of simulated pairs with a piece for each; see `tests/benchmarks/deblending.py`.
    sky_smoothing: float = 0.35  # FWHM in beams
    line_smoothing: float = 1 / 14  # of the channels that the masks span
    prominence: float = 0.7  # σ by which a piece's peak exceeds its saddle to a higher one
    # From the beam: it holds 89% of a point source within this radius, and a mask is wider than a point.
    flux_margin: float = 0.9  # beams
    model_reach: float = 3  # σ of its own moments, within which a Gaussian has 99% of its flux
    widest_margin: float = 6  # beams; it bounds the memory and the noise of a field-filling mask's margin
    # From the fastest discs, which turn at about 300 km/s.
    widest_gap_kms: float = 600  # between two horns
    # Chosen: a wrong split spoils a real galaxy and adds a false one, so it counts twice as much as a miss.
    least_split: float = 2 / 3  # the reliability that a piece needs to be cut off
    # Assumed of a catalogue of positions.
    counterpart_odds: float = 100  # that an entry at the very centre of a galaxy's emission is that galaxy
    counterpart_offset: float = 0.5  # its typical offset on the sky, in σ of the emission


TUNING = Tuning()

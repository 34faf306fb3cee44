"""The numbers that decide a redshift, in one object a stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Priors:
    """What is believed before a spectrum is seen."""

    ruled_out: float = 0.002  # chosen: the odds that remain for what the user's range or list excludes
    listed_share: float = 0.1  # chosen: of the emitters, for the kind that a user's list describes
    added_ratio: float = 0.003  # chosen: a user's own line over the strongest, in the other kinds
    added_dex: float = 0.5  # chosen: the scatter of its ratio to any other
    telling_ratio: float = 0.03  # chosen: of the strongest line, from which a line can confirm a redshift
    given_kms: float = 150  # chosen: σ of a redshift that the user gives
    given_reach_kms: float = 1000  # chosen: how far from it the spectrum may yet put the object


PRIORS = Priors()

"""The numbers that decide what is background."""

SEGMENT_KMS = 60  # derived: a standing wave of 1 MHz at 21 cm has a period of 210 km/s, so 3.5 samples
SOURCE_SNR = 4.2  # derived: just below the faintest peak that a search lists
MASK_SNR = 5.0  # derived: noise seldom reaches it, and a peak that is masked by chance is made stronger
LINE_COST = SOURCE_SNR**2  # in χ²: what a line must explain to be kept out of a fit
LINE_CONTRAST = 0.2  # chosen: a line's profile varies by at least this share of its mean, unlike continuum
BASELINE_COST = 8.0  # chosen, in χ²: the prior odds against each coefficient of a straight baseline
FILLED_BAND_KMS = 600  # chosen: one galaxy may well fill a narrower band
ALARM = 1e-9  # derived: the chance that noise passes one of the million tests that are made in a block
FOLLOW_UP = 1e-4  # chosen: the same, for the further tests on an image that has raised an alarm
WIDE_BEAMS = 100  # chosen: in a smaller field, a cloud may be alike everywhere
OUTLIER = 3.0  # the convention, in σ: beyond it, a value counts no further in a mean
WILD = 2.0  # chosen: a channel or a pixel with this many times the usual scatter begins to lose weight

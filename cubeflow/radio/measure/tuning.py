"""The numbers that decide a radio measurement. tests/benchmarks/accuracy.py measures their effect."""

SIGNIFICANT = 3  # the convention, in errors: of a detection, of flux that is added, and of sidelobes
CONTRADICTION = 1e-3  # the convention: a χ² that is less likely than this rejects the regressor
CLIPPED_SNR = 5.0  # derived: a mask may miss (this / snr)² of its source, so all of one at the search's limit
REGRESSOR_ERROR = 0.1  # chosen: of its flux, as observed galaxies differ from those that it learnt from
OUTLINE = 1.5  # tuned: noise also moves a mask's outline, which widens the scatter of its shape this much
PROFILE_OUTLINE = 1.15  # tuned by tests/benchmarks/profiles.py: likewise for the fitted profile
PEAK_SNR = 8  # chosen: spectra are smoothed until their peak is this significant
MOST_SMOOTHING = 1 / 6  # chosen: but by a σ of no more than this share of the line's width
INTERFERENCE = 4  # chosen: times the noise of a source's other channels, above which one may be left out
LEAST_SHARE = 0.3  # chosen: a flux that needs a correction by more than 1 / this is not known
BEAM_ERROR = 0.3  # chosen: a dirty beam's effect is known to this share, as the beam changes with frequency
UNCLEANED_SCATTER = 0.1  # chosen: between the shares of sources, which cleaning treats by their brightness
# Derived: a value is mostly prior if its error exceeds 0.7 of the training population's scatter.
PRIOR_WIDTH, PRIOR_INCLINATION, PRIOR_PA = 0.3, 15, 60

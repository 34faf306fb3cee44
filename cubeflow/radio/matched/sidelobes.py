"""The chance that a peak is a sidelobe of a far stronger one.

Sidelobes lie in their source's channels, and come in equal numbers of each sign. Companions are few and
positive, and a bowl, a shadow or absorption is negative.
"""

import numpy as np
from astropy.table import Table
from scipy import special
from scipy.spatial import KDTree

BEYOND_NOISE = 5.5  # derived: Gaussian noise seldom puts so deep a peak near a given source
_CONTRAST = 4  # chosen: a dirty beam's sidelobes stay below a quarter of its peak
_REACH_BEAMS = 20  # chosen
_COMPANIONS = 0.5  # chosen: the mean number of a bright source's true neighbours among the peaks
_SCATTER = 1.5  # chosen: the strongest positive sidelobe is within this factor of the deepest negative


def sidelobe_chances(peaks: Table, beam: float) -> np.ndarray:
    """For peaks of both signs, with `beam` in pixels."""
    x, y, z, width, snr = (np.asarray(peaks[name], float) for name in ("x", "y", "z", "width", "snr"))
    chances, sky = np.zeros(len(snr)), KDTree(np.column_stack([x, y]))
    for source in np.flatnonzero(abs(snr) > _CONTRAST * BEYOND_NOISE):
        near = np.array(sky.query_ball_point(sky.data[source], _REACH_BEAMS * beam))
        near = near[2 * abs(z[near] - z[source]) < width[near] + width[source]]
        near = near[_CONTRAST * abs(snr[near]) < abs(snr[source])]
        near = near[snr[near] < -_SCATTER * snr[near].min(initial=0)]
        crests, troughs = (snr[near] > BEYOND_NOISE).sum(), (snr[near] < -BEYOND_NOISE).sum()
        if troughs:
            # The number of crests is binomial if they are sidelobes, and geometric if they are companions.
            binomial = -special.betaln(crests + 1, troughs + 1) - np.log(crests + troughs + 1)
            binomial -= (crests + troughs) * np.log(2)
            geometric = crests * np.log(_COMPANIONS) - (crests + 1) * np.log1p(_COMPANIONS)
            chances[near] = np.maximum(chances[near], special.expit(binomial - geometric))
    return chances

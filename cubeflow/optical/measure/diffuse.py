"""Objects that lie on light which no listed source explains, such as a large galaxy's halo.

Such an object is fitted together with a level background of its own. Otherwise it would take that light's
spectrum, and its redshift.
"""

from dataclasses import replace

import numpy as np

from cubeflow.optical.measure.deblend import Overlaps
from cubeflow.optical.measure.sites import LEVEL, Sites
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise


def with_backgrounds(noise: OpticalNoise, sites: Sites, blends: Overlaps) -> tuple[Sites, Overlaps]:
    """With one more site for each source that needs a background. It blends with that source alone."""
    white, error, seeing = noise.white, noise.white_error, noise.moffat(noise.shape[0] // 2)[0]
    margin = np.ceil(sites.size[:, None] / 2 / noise.stretch).astype(int)
    stamps = (sites.stamp + np.stack([-margin, margin], 1)).clip(0, noise.shape[1:])
    rows, shares = [], list(blends.shares)
    for at in np.flatnonzero(sites.size < EXTRACTION.compact * seeing).tolist():
        around, centre = (
            white[*map(slice, *stamps[at])],
            np.minimum(sites.centre[at] + 0.5, stamps[at, 1] - 1),
        )
        pixel = tuple(centre.astype(int))
        if np.isnan(white[pixel]):
            continue
        if np.nanmedian(around) > max(
            EXTRACTION.diffuse * white[pixel], EXTRACTION.diffuse_snr * error[pixel]
        ):
            shares.append({at: 0.0, **shares[at]})
            shares[at] = shares[at] | {len(shares) - 1: 0.0}
            rows.append(at)
    both = sites.take(np.r_[: len(sites), rows].astype(int))
    both = replace(both, stamp=np.r_[sites.stamp, stamps[rows]])
    both.light[len(sites) :] = LEVEL
    return both, Overlaps(shares, np.r_[blends.same, len(sites) : len(both)])

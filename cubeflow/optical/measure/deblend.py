"""Take each source's light out of its neighbours' spectra.

A spectrum that is weighted by profile i holds Σ M[i, j] × flux[j], where M[i, j] = Σ w pᵢ pⱼ / Σ w pᵢ².
Solving that is the same as fitting all the profiles to each plane together.
"""

import numpy as np
from scipy import sparse, spatial

from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import galaxy_profile
from cubeflow.optical.psf.stamps import draw

_SAME = 0.4  # seeing discs; nearer places are one source
_LEAST_SINGULAR = 0.05  # of M; in a crowd that the data cannot part, errors rise no further than this allows
_WINGS = 3  # FWHM
_MOST_NEIGHBOURS = 12


def overlaps(noise: OpticalNoise, sites: np.ndarray, fwhm: float, beta: float) -> sparse.csr_array:
    """M, for those of `sites_of` that share `planes`."""
    sampling, count = noise.sampling, len(sites)
    places, weights = sites["centre"] * noise.stretch, np.nan_to_num(noise.field**-2.0)
    distances, nearest = spatial.KDTree(places).query(places, range(1, min(_MOST_NEIGHBOURS + 1, count) + 1))
    first, last = sites["planes"].T
    distances[(first[nearest] > last[:, None]) | (last[nearest] < first[:, None])] = np.inf
    same = np.where(distances < _SAME * noise.moffat(noise.shape[0] // 2)[0], nearest, count).min(1)
    profiles = [galaxy_profile(fwhm, beta, radius) for radius in sites["radius"]]
    entries = [(1.0, at, at) for at in range(count)]
    for at, (site, distance, others) in enumerate(zip(sites, distances, nearest, strict=True)):
        reached = distance < site["size"] + _WINGS * sites["size"][others]
        others = others[reached & (same[others] == others) & (others != same[at]) & (others != at)]
        if not len(others):
            continue
        corner = np.maximum(site["centre"].round() - site["reach"], 0).astype(int)
        stamp = weights[*map(slice, corner, (site["centre"].round() + site["reach"] + 1).astype(int))]
        own, *images = (
            draw(*profiles[k], sampling.sides, sampling.spots, *(sites["centre"][k] - corner), *stamp.shape)
            for k in (at, *others)
        )
        shares = np.tensordot(images, own * stamp) / (np.sum(own**2 * stamp) + 1e-300)
        entries += [(share, at, k) for share, k in zip(shares, others, strict=True)]
    values, *indices = zip(*entries, strict=True)
    return sparse.csr_array((values, tuple(indices)), shape=(count, count))


def unmix(spectra: np.ndarray, mixing: sparse.csr_array) -> None:
    """Solve for (flux or error, source, z) in place, each source with its own neighbours."""
    blended, rows = np.nan_to_num(spectra[0]), np.split(mixing.indices, mixing.indptr[1:-1])
    shares = [
        dict(zip(*row, strict=True))
        for row in zip(rows, np.split(mixing.data, mixing.indptr[1:-1]), strict=True)
    ]
    for at, group in enumerate(rows):
        if len(group) > 1:
            # No row names a place that repeats another, and M is nearly symmetric.
            local = [[shares[i].get(j, shares[j].get(i, 0)) for j in group] for i in group]
            left, singular, right = np.linalg.svd(np.array(local))
            own, singular = right[:, group == at].ravel(), np.maximum(singular, _LEAST_SINGULAR)
            spectra[0, at] += left @ (own / singular) @ blended[group] - blended[at]
            spectra[1, at] *= np.sqrt(max(own**2 @ (1 / singular), 1))

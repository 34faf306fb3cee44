"""Join the objects into which the sampler cuts a nebula that is larger than any one ellipse."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, sparse, spatial

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.selfi.sampled import Sampled
from cubeflow.optical.selfi.sampler.group_fit import ONE_LINE_KMS, Model

_RESOLVED = 0.75  # a half-light radius, in seeing discs; smaller objects are blends, and stay apart
_REACH = 5  # half-light radii
_SADDLE = 0.5  # of the lower end, as for the default finder's peaks
_STEPS = np.linspace(0, 1, 17)


def join_nebulae(sampled: Sampled, maximum: np.ndarray, model: Model) -> Sampled:
    """Resolved objects of one line become one, unless the max map falls to half between them."""
    objects = sampled.objects
    places, major = np.column_stack([objects["y"], objects["x"]]), np.asarray(objects["major"])
    wide = np.flatnonzero((major > _RESOLVED * model.fwhm) & (objects["probability"] > 0.5))
    sides = model.aspect ** np.array([-0.5, 0.5])
    near = spatial.KDTree(places[wide] * sides).query_pairs(
        _REACH * major.max(initial=0), output_type="ndarray"
    )
    pairs = wide[near]
    pairs = pairs[np.ptp(np.asarray(objects["z"])[pairs], axis=1) < ONE_LINE_KMS / abs(model.kms)]
    one, other = places[pairs].transpose(1, 2, 0)[..., None]
    paths = ndimage.map_coordinates(
        np.nan_to_num(maximum), one + _STEPS * (other - one), order=1, mode="nearest"
    )
    pairs = pairs[paths.min(1) > _SADDLE * paths[:, [0, -1]].min(1)]
    if not len(pairs):
        return sampled
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(objects),) * 2)
    labels, power = sparse.csgraph.connected_components(links)[1], np.asarray(objects["snr"]) ** 2 + 1e-9

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, power * values) / np.bincount(labels, power)

    joined = objects[np.lexsort((power, labels))[np.cumsum(np.bincount(labels)) - 1]]  # the strongest of each
    for axis in "xyz":
        joined[axis] = mean(objects[axis])
    spread = (
        sum(
            (side * (objects[axis] - joined[axis][labels])) ** 2
            for axis, side in zip("yx", sides, strict=True)
        )
        / 2
    )
    joined["size"] = np.sqrt(mean(objects["size"] ** 2 + FWHM**2 * spread))
    joined["snr"] = np.sqrt(np.bincount(labels, power))
    for name in ("probability", "reliability"):
        np.maximum.at(joined[name].data, labels, objects[name])
    parts = sampled.parts.copy()
    parts["object"] = labels[parts["object"]]
    return replace(sampled, objects=joined, parts=parts[np.argsort(parts["object"], kind="stable")])

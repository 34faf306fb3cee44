"""Turn, mirror, shift and scale examples, with their labels to match."""

import math
from typing import NamedTuple

import numpy as np
import torch

from cubeflow.radio.networks.interface import COARSE, FEATURES, FINE, KMS_UNIT, TARGETS

FLUX, DZ, DY, DX = (TARGETS.index(name) for name in ("log_flux", "dz", "dy", "dx"))
ANGLE = len(TARGETS)
_UNKNOWN_LINE = 0.2  # the share of examples shown as if they were not known to be HI


class Batch(NamedTuple):
    """`coarse` may be empty."""

    fine: torch.Tensor
    coarse: torch.Tensor
    features: torch.Tensor
    targets: torch.Tensor


def orient(batch: Batch, flip_z: bool, flip_y: bool, flip_x: bool, swap: bool) -> Batch:
    """One of the 16 symmetries: the quarter turns and reflections of the sky, and the band reversed."""
    features, targets = batch.features.clone(), batch.targets.clone()
    axes = [axis for axis, flip in zip((2, 3, 4), (flip_z, flip_y, flip_x), strict=True) if flip]
    fine, coarse = (each.flip(axes) if each.ndim == 5 else each for each in batch[:2])
    for column, flip, turn, sign in (
        (DZ, flip_z, math.pi, 1),
        (DY, flip_y, math.pi, -1),
        (DX, flip_x, 0, -1),
    ):
        if flip:
            targets[:, column] *= -1
            targets[:, ANGLE] = turn + sign * targets[:, ANGLE]
    if swap:
        fine, coarse = (each.transpose(3, 4) if each.ndim == 5 else each for each in (fine, coarse))
        targets[:, [DY, DX]] = targets[:, [DX, DY]]
        targets[:, ANGLE] = math.pi / 2 - targets[:, ANGLE]
        features[:, FEATURES.index("beam_ratio")] *= -1
    return Batch(fine, coarse, features, targets)


def jitter(batch: Batch, steps: tuple[int, int, int], gain: float) -> Batch:
    """Move the source by whole coarse pixels, and multiply its flux. What comes into view is blank."""
    targets, pictures = batch.targets.clone(), []
    moves = np.multiply(steps, [COARSE.kms, COARSE.beams, COARSE.beams])
    targets[:, [DZ, DY, DX]] += torch.tensor(
        moves / [KMS_UNIT, 1, 1], dtype=targets.dtype, device=targets.device
    )
    targets[:, FLUX] += math.log(gain)
    for picture, lattice in zip(batch[:2], (FINE, COARSE), strict=True):
        dz, dy, dx = np.round(moves / [lattice.kms, lattice.beams, lattice.beams]).astype(int).tolist()
        if picture.ndim == 5:
            picture = torch.nn.functional.pad(picture, (dx, -dx, dy, -dy, dz, -dz)).clone()
            picture[:, 0] *= gain
        pictures.append(picture)
    return Batch(pictures[0], pictures[1], batch.features, targets)


def augment(batch: Batch, rng: np.random.Generator, with_jitter: bool) -> Batch:
    """A random symmetry; with `with_jitter`, half the time also a shift and a flux scaled by 0.9 to 1.3.

    Jitter moves a source off its peak, where a search never puts it, so it pays only when examples are few.
    """
    batch = orient(batch, *(rng.random(4) < 0.5).tolist())
    features = batch.features
    unknown = torch.from_numpy(rng.random(len(features)) < _UNKNOWN_LINE).to(features.device)
    features[:, FEATURES.index("is_hi") :] *= ~unknown[:, None]
    if with_jitter and rng.random() < 0.5:
        return jitter(batch, tuple(rng.integers(-1, 2, 3).tolist()), rng.uniform(0.9, 1.3))
    return batch

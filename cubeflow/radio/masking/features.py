"""Describe pairs of pieces by numbers that do not change when the sky is turned or the band reversed."""

import itertools

import numpy as np
from scipy import ndimage

from cubeflow.radio.masking.pieces import Pieces

# In the moments of (1, v, along, across), each product of four factors once, but for the first four: Σ 1
# and the means.
_PRODUCTS = np.array(list(itertools.combinations_with_replacement(range(4), 4)))[4:]
# Where the cutout is sampled, as (share of the way to the fainter piece, step to the side over their
# distance): behind the brighter, where a disc has its other horn; in the gap; on a ring's two sides.
_PROBES = np.array(
    [(way, 0) for way in (-1, -0.5, 0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1, 1.5, 2)]
    + [(way, side) for way in (0.25, 0.5, 0.75) for side in (-0.4, -0.2, 0.2, 0.4)]
)


def brighter_first(pieces: Pieces) -> np.ndarray:
    """The two pieces at each border, shape (2, border)."""
    pairs = np.array(pieces.borders[:2])
    return np.where(pieces.flux[pairs[0]] >= pieces.flux[pairs[1]], pairs, pairs[::-1])


def pair_features(pieces: Pieces) -> np.ndarray:
    """A row for each border: the shapes of its two pieces and of their union, and what lies between."""
    pairs, borders = brighter_first(pieces), pieces.borders
    flux, peak, centres = pieces.flux[pairs], pieces.peak[pairs], pieces.centres[pairs]
    moments = np.concatenate([pieces.moments[pairs], pieces.moments[pairs].sum(0, keepdims=True)])
    offset, (mean, covariance) = centres[1] - centres[0], mean_and_covariance(moments, pieces.to_place)
    axes, distance = _axes(offset, covariance[2]), np.hypot(*offset[:, 1:].T)
    sigma = np.sqrt(np.einsum("nij,knjl,nil->kni", axes, covariance, axes))
    shapes = _standardised(moments, mean, axes / sigma[..., None])

    way, side = _PROBES.T[:, :, None, None]
    places = centres[0] + way * offset + side * distance[:, None] * axes[:, 2]
    at = np.moveaxis(places @ np.linalg.inv(pieces.to_place).T, -1, 0)
    probes = ndimage.map_coordinates(pieces.smooth, at, order=1, mode="grid-constant")

    volume = pieces.cells[pairs] * np.linalg.det(pieces.to_place)
    rim = np.bincount(pairs.ravel(), np.tile(borders.contact, 2))[pairs] - borders.contact
    steps = np.array([abs(offset[:, 0]), distance])
    sizes = [*peak, *volume, *(flux / pieces.cells[pairs]), flux[1] / flux[0], *np.hstack(sigma).T]
    ratios = [
        *(steps / [[10], [0.3]]),
        *(steps / np.hypot(*sigma[:2]).T[:2]),
        borders.saddle > 0,
        peak[1] - borders.saddle,
        *(borders.saddle / peak),
        *(30 * borders.contact / flux),
        *(30 * rim / flux),
        *(3 * probes / peak[1]),
    ]
    columns = [*np.log([*sizes, np.full(len(distance), pieces.smoothing_kms)]), *np.arcsinh(ratios)]
    return np.column_stack([*columns, *np.arcsinh(shapes)]).astype("float32")


def mean_and_covariance(moments: np.ndarray, to_place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the places in each of `moments`. A cell's own extent keeps the covariance from being singular."""
    second = moments[..., 0, :].reshape(*moments.shape[:-2], 4, 4) / moments[..., :1, :1]
    mean = second[..., 0, 1:]
    return mean, second[..., 1:, 1:] - mean[..., None] * mean[..., None, :] + to_place @ to_place.T / 12


def _axes(offset: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rows of velocity and the sky's direction toward the fainter piece, and the direction across that."""
    axes, angle = np.zeros((len(offset), 3, 3)), np.arctan2(offset[:, 2], offset[:, 1])
    axes[:, 0, 0] = np.copysign(1, offset[:, 0])
    axes[:, 1, 1], axes[:, 1, 2] = np.cos(angle), np.sin(angle)
    axes[:, 2, 1], axes[:, 2, 2] = -np.sin(angle), np.cos(angle)
    # A mirror image must read the same, so `across` points to where the velocity rises.
    axes[:, 2] *= np.copysign(1, np.einsum("ni,nij,nj->n", axes[:, 0], covariance, axes[:, 2]))[:, None]
    return axes


def _standardised(moments: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The central moments of orders 2 to 4 along `axes`."""
    affine = np.zeros((*axes.shape[:2], 4, 4))
    affine[..., 0, 0], affine[..., 1:, :1], affine[..., 1:, 1:] = 1, -axes @ mean[..., None], axes
    twice = (affine[..., :, None, :, None] * affine[..., None, :, None, :]).reshape(moments.shape)
    turned = twice @ moments @ twice.swapaxes(-1, -2) / moments[..., :1, :1]
    return turned[..., _PRODUCTS[:, :2] @ [4, 1], _PRODUCTS[:, 2:] @ [4, 1]]

"""Learn the odds of one galaxy or two: `python -m cubeflow.radio.masking.train.odds odds.npz`."""

import itertools
import sys
from typing import NamedTuple

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.radio.masking.emission import connected_emission
from cubeflow.radio.masking.features import pair_features
from cubeflow.radio.masking.groups import group_masks
from cubeflow.radio.masking.join import Layers, join_pieces, log_odds
from cubeflow.radio.masking.pieces import Pieces, cut_into_pieces
from cubeflow.radio.masking.train.scenes import SYSTEM, Field
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.matched.peaks import find_peaks

_HIDDEN, _DROPOUT, _DECAY = (128, 64), 0.2, 0.6
_EACH_ROUND, _EACH_GROUP = 16, 60  # the most examples, so that large galaxies do not swamp the rest
_PAIR_WEIGHT = 0.3  # two simulated systems in five are pairs; the odds are for one in six
_FIRST_FIELDS, _FIELDS = 40, 440  # whose pieces are joined by saddles, and then by the first odds learnt
_STACKED_FIELDS = 70


class Cutout(NamedTuple):
    """One group's arguments for `cut_into_pieces`, and the truth in each cell of its masks."""

    cells: np.ndarray
    mask: np.ndarray
    grid: Grid
    box: Box
    cell_kms: float
    light: np.ndarray
    owner: np.ndarray


def simulated_cutouts(seed: int, stacked: bool = False) -> list[Cutout]:
    """Search one simulated field as `find` would, with cells of one voxel."""
    field = Field(seed, stacked)
    values = field.noise + field.light
    cube, noise = field.cube(values), field.model
    peaks = find_peaks(cube, noise, threshold=4.6, min_width=min(2 * field.kms, 34))
    grid, peaks = Grid.of(noise, (1, 1, 1)), peaks[peaks["snr"] > 0]
    if not len(peaks):
        return []
    peaks.meta.clear()
    runs, masks, _ = connected_emission(cube, peaks, noise, grid, 3.5, None)
    cutouts = []
    for group in group_masks(runs, masks, grid.shape, field.kms):
        if group.binning == 1:
            mask, at = group.painted(), group.box.slices
            truth = field.light[at][mask], field.owner[at][mask]
            cutouts.append(Cutout(values[at].copy(), mask, grid, group.box, field.kms, *truth))
    return cutouts


class Truth:
    """Who lights the pieces of a cutout."""

    def __init__(self, cutout: Cutout) -> None:
        self.pieces, labels = cut_into_pieces(*cutout[:5])
        self.numbers, owner = np.unique(cutout.owner, return_inverse=True)
        self.light = np.zeros((len(self.pieces), len(self.numbers)))
        np.add.at(self.light, (labels[cutout.mask], owner), cutout.light)
        self.seen = np.bincount(labels[cutout.mask], cutout.cells[cutout.mask])

    def owners(self, joined: np.ndarray) -> np.ndarray:
        """The owner of most of the light of each set of joined pieces; 0 if it is mostly noise."""
        light = np.zeros((joined.max() + 1, len(self.numbers)))
        np.add.at(light, joined, self.light)
        return np.where(light.sum(1) > np.bincount(joined, self.seen) / 3, self.numbers[light.argmax(1)], 0)


def examples(cutout: Cutout, layers: Layers | None, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows of features, weight and answer, met while joining in the order of `layers` but never wrongly."""
    truth, met = Truth(cutout), []

    def judge(pieces: Pieces, joined: np.ndarray) -> np.ndarray:
        first, second = truth.owners(joined)[np.array(pieces.borders[:2])]
        noise = (first == 0) | (second == 0)  # it belongs to whatever it touches
        same, features = np.where(noise, pieces.borders.saddle > 0, first == second), pair_features(pieces)
        # Neighbours by chance are seldom in doubt, and teach what is too far apart to be one galaxy.
        weight = np.where(first // SYSTEM == second // SYSTEM, _PAIR_WEIGHT, 1)
        rows = np.column_stack([features, np.where(same | noise, 1, weight), same]).astype("float32")
        met.append(rng.permutation(rows)[:_EACH_ROUND])
        if layers is None:
            return np.where(same, (pieces.borders.saddle / pieces.peak.max()) ** 2 + 1e-6, -1)
        return np.where(same, log_odds(layers, features), -1)

    join_pieces(truth.pieces, judge)
    if not met:
        return []
    rows = np.concatenate(met[::-1])  # the last rounds decide the catalogue, so they are kept first
    return [rows[np.sort(np.unique(rows[:, :8].round(4), axis=0, return_index=True)[1])][:_EACH_GROUP]]


def fit(rows: np.ndarray, epochs: int) -> Layers:
    """A perceptron that minimises the cross-entropy, and takes features as they are."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    mean, sigma = rows[:, :-2].mean(0), rows[:, :-2].std(0) + 1e-3
    inputs, (weight, same) = torch.tensor((rows[:, :-2] - mean) / sigma), torch.tensor(rows[:, -2:]).T
    linear = [nn.Linear(*sizes) for sizes in itertools.pairwise([len(mean), *_HIDDEN, 1])]
    hidden = (part for layer in linear[:-1] for part in (layer, nn.ReLU(), nn.Dropout(_DROPOUT)))
    model, batches = nn.Sequential(*hidden, linear[-1]), -(-len(rows) // 512)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, epochs * batches)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).chunk(batches):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                model(inputs[batch])[:, 0], same[batch], weight[batch]
            ).backward()
            optimiser.step()
            schedule.step()
    layers = [np.vstack([each.weight.detach().numpy().T, each.bias.detach().numpy()]) for each in linear]
    layers[0][:-1] /= sigma[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return layers


def collect(seeds: range, layers: Layers | None, stacked: bool = False) -> np.ndarray:
    """The `examples` of many fields."""
    rng = np.random.default_rng(seeds.start)
    cutouts = (cutout for seed in seeds for cutout in simulated_cutouts(seed, stacked))
    return np.concatenate([rows for cutout in cutouts for rows in examples(cutout, layers, rng)])


if __name__ == "__main__":
    first = collect(range(_FIRST_FIELDS), None)
    rough = fit(first, 8)
    later = collect(range(_FIRST_FIELDS, _FIELDS), rough)
    stacked = collect(range(_FIELDS, _FIELDS + _STACKED_FIELDS), rough, stacked=True)
    np.savez(sys.argv[1], *fit(np.concatenate([first, later, stacked]), 24))

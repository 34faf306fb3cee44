"""The classifier and the regressor."""

from contextlib import nullcontext

import torch
from torch import nn

from cubeflow.radio.networks.interface import ANGLE_BINS, COARSE, FEATURES, FINE, TARGETS, Lattice

_DROPOUT = 0.05


class Branch(nn.Module):
    """Three convolutions over one cutout. The features shift and scale the second one's filters."""

    def __init__(self, lattice: Lattice, filters: tuple[int, int, int], outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(2, filters[0], 4, stride=2, padding=1)
        self.second = nn.Conv3d(filters[0], filters[1], 3, stride=2, padding=1)
        self.third = nn.Conv3d(filters[1], filters[2], 3)
        self.modulation = nn.Linear(len(FEATURES), 2 * filters[1])
        self.dense = nn.Linear(filters[2] * (lattice.shape[0] // 4 - 2) * 4, outputs)
        for layer in (self.first, self.second, self.third, self.dense):
            nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(self.modulation.weight)
        self.first.weight.data *= 0.5  # neighbouring pixels are correlated

    def forward(self, pictures: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        scale, shift = self.modulation(features)[..., None, None, None].chunk(2, 1)
        maps = self.second(torch.relu(self.first(pictures)))
        maps = torch.relu(self.third(torch.relu(maps * (1 + scale) + shift)))
        return torch.relu(self.dense(maps.flatten(1)))


class Head(nn.Module):
    """Dense layers over the branches and the features, kept in float32."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(_DROPOUT)
        self.features = nn.Sequential(nn.Linear(len(FEATURES), 48), nn.SiLU())
        self.layers = nn.Sequential(
            nn.Linear(inputs + 48, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, outputs),
        )

    def forward(self, seen: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(seen.device.type, enabled=False) if self.training else nullcontext():
            return self.layers(torch.cat([self.dropout(seen.float()), self.features(features)], 1))


class Classifier(nn.Module):
    """Gives the log odds that a peak's appearance adds to those from its strength and template.

    The outputs after the first are the regressor's. They teach it what galaxies look like, and
    are not exported.
    """

    inputs = ("fine", "features")

    def __init__(self) -> None:
        super().__init__()
        self.fine = Branch(FINE, (32, 32, 48), 160)
        self.head = Head(160, 128, 1 + 2 * len(TARGETS) + ANGLE_BINS)

    def forward(self, fine: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        outputs = self.head(self.fine(fine, features), features)
        return outputs if self.training else outputs[:, :1]


class Regressor(nn.Module):
    """Gives each of TARGETS, the log of each one's 68% error, and log odds for the position angle."""

    inputs = ("fine", "coarse", "features")

    def __init__(self) -> None:
        super().__init__()
        self.fine = Branch(FINE, (32, 48, 64), 192)
        self.coarse = Branch(COARSE, (16, 16, 32), 64)
        self.head = Head(256, 192, 2 * len(TARGETS) + ANGLE_BINS)
        self.head.layers[-1].bias.data[:4] = torch.tensor([3.3, 0.5, 0.8, 1.0])

    def forward(self, fine: torch.Tensor, coarse: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return self.head(torch.cat([self.fine(fine, features), self.coarse(coarse, features)], 1), features)

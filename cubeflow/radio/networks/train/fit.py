"""The losses and the training loop."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm.auto import tqdm

from cubeflow.radio.networks.interface import ANGLE_BINS, FEATURES, TARGETS
from cubeflow.radio.networks.train.architectures import Classifier
from cubeflow.radio.networks.train.augment import ANGLE, Batch, augment
from cubeflow.radio.networks.train.examples import SCALES, Examples

_BATCH, _SMALL_BATCH = 256, 64
_WARM_UP = 50  # steps, or a tenth of a short training
_IMPORTANCE = (2.0, 1.0, 1.0, 1.0, 0.7, 0.7, 0.7)  # of TARGETS
_DIMMING = FEATURES.index("dimming")


def regression_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Each example's loss. Values are medians, and errors are the 68th percentile of the misses."""
    count = len(TARGETS)
    values, log_errors, angles = outputs[:, :count], outputs[:, count : 2 * count], outputs[:, 2 * count :]
    misses = (values - targets[:, :count]).abs()
    excess = torch.log(misses.detach() + 1e-4) - log_errors
    spread = torch.maximum(0.683 * excess, -0.317 * excess)
    # Weights go as 1 / √error. With 1 / error, the bright examples would decide the whole gradient.
    precision = (0.3 * log_errors.detach().exp().clamp(min=0.02)).rsqrt()
    centres = torch.arange(ANGLE_BINS, device=outputs.device) * (2 * math.pi / ANGLE_BINS)
    wanted = torch.softmax(120 * torch.cos(centres - targets[:, ANGLE, None]), 1)
    importance = torch.tensor(_IMPORTANCE, device=outputs.device)
    return ((misses * precision + spread) * importance).sum(1) + 2 * functional.cross_entropy(
        angles, wanted, reduction="none"
    )


def balanced(brightness: np.ndarray) -> np.ndarray:
    """The chance of drawing each example: 1 / √count of its bin of observed flux.

    Bins of true flux would teach a prior that is too bright.
    """
    ranges = np.minimum(brightness / 0.35, 6).astype(int)
    chances = np.bincount(ranges)[ranges] ** -0.5
    return chances / chances.sum()


def fit(
    network: nn.Module, examples: Examples, samples: int, rate: float, with_jitter: bool, seed: int
) -> None:
    """Train in place on `samples` augmented examples, on a GPU if there is one."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    half = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    size = _BATCH if samples >= 10 * _WARM_UP * _BATCH else _SMALL_BATCH  # a short training needs its steps
    rng, steps = np.random.default_rng(seed), max(samples // size, 3)
    is_classifier, galaxies = isinstance(network, Classifier), np.flatnonzero(examples.real)
    if is_classifier:  # peaks that are certain anyway teach it little
        pool, chances = np.arange(len(examples.real)), np.where(examples.prior > 9, 0.15, 1)
    else:
        pool, chances = galaxies, balanced(examples.features[galaxies, _DIMMING])
    draws = rng.choice(pool, (steps, size), p=chances / chances.sum())
    optimizer = _Optimizer(network.to(device).train(), rate)
    with tqdm(draws, desc=type(network).__name__.lower(), unit="batch", delay=2, mininterval=10) as bar:
        mean = 0.0
        for at, rows in enumerate(bar):
            real = torch.from_numpy(examples.real[rows]).to(device)
            batch = _batch(
                examples, rows, np.searchsorted(galaxies, rows) % len(galaxies), not is_classifier, device
            )
            batch = augment(batch, rng, with_jitter and not is_classifier)
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                outputs = network(*(_dense(getattr(batch, name)) for name in network.inputs))
            if is_classifier:
                odds = outputs[:, 0] + torch.from_numpy(examples.prior[rows]).to(device)
                shown = functional.binary_cross_entropy_with_logits(odds, real.float())
                loss = shown + 0.015 * (regression_loss(outputs[:, 1:], batch.targets) * real).mean()
            else:  # the loss rises with flux, since a bright galaxy's errors matter more
                shown = loss = (
                    regression_loss(outputs, batch.targets) * (1 + 0.3 * batch.features[:, _DIMMING])
                ).mean()
            network.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1 if is_classifier else 20)
            optimizer.step(min((at + 1) / min(_WARM_UP, steps / 10), 1, 1.4 * (1 - at / steps)))
            mean += (shown.item() - mean) / min(at + 1, 500)
            bar.set_postfix(loss=f"{mean:.4f}", refresh=False)
    network.to("cpu").eval()


class _Optimizer:
    """Muon for the inner layers' weights, which learns more from each example than Adam."""

    def __init__(self, network: nn.Module, rate: float) -> None:
        inner = [each for each in network.parameters() if each.ndim > 1 and min(each.flatten(1).shape) >= 16]
        self.inner = inner[:-1]  # the last gives the outputs
        self.flat = [nn.Parameter(each.data.flatten(1)) for each in self.inner]  # Muon takes matrices
        rest = [each for each in network.parameters() if not any(each is other for other in self.inner)]
        self.rate = rate
        self.optimizers = (
            torch.optim.Muon(self.flat, weight_decay=0.08, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.0),
        )

    def step(self, share: float) -> None:
        for weights, flat in zip(self.inner, self.flat, strict=True):
            flat.grad = weights.grad.flatten(1)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = share * self.rate
            optimizer.step()


def _batch(
    examples: Examples, rows: np.ndarray, galaxies: np.ndarray, coarse: bool, device: torch.device
) -> Batch:
    scales = torch.from_numpy(1 / SCALES).to(device)
    fine = torch.from_numpy(examples.fine[rows]).to(device) * scales
    wide = torch.from_numpy(examples.coarse[galaxies]).to(device) * scales if coarse else torch.zeros(0)
    return Batch(
        fine,
        wide,
        *(
            torch.from_numpy(each).to(device)
            for each in (examples.features[rows], examples.targets[galaxies])
        ),
    )


def _dense(values: torch.Tensor) -> torch.Tensor:
    return values.contiguous(memory_format=torch.channels_last_3d) if values.ndim == 5 else values

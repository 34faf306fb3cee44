"""The reversible-jump chain of one group of objects."""

import math
from typing import NamedTuple

import numpy as np

from cubeflow.optical.selfi.sampler.kernel import kernel
from cubeflow.optical.selfi.sampler.moves import (
    ADDED,
    BIRTH,
    DEATH,
    LINE,
    MERGE,
    MOVES,
    NOISE,
    REMOVED,
    SHIFT,
    SPLIT,
    birth,
    death,
    merge,
    modify,
    split,
)
from cubeflow.optical.selfi.sampler.posterior import draw_noise, explain, marginal, misfit, place
from cubeflow.optical.selfi.sampler.scene import MARKS, Prior, Scene, State, make_state, voxel_of

# The chance of each of `MOVES`, for objects with lines and with free spectra.
_CHANCES = np.array([[10, 10, 10, 10, 18, 8, 15, 18, 1], [14, 14, 5, 5, 22, 14, 22, 0, 4]]) / 100
_SETTLE = 300  # iterations for each first object, before any is born or dies
_WARM = 0.7  # of the burn-in
# A sample's columns after its marks: the amplitude and its error in units of the noise, the flux, what
# stronger objects would add to the amplitude if they were not fitted, and which of them would add most.
AMPLITUDE, ERROR, FLUX, SHADE, HOST = range(len(MARKS), len(MARKS) + 5)


class Schedule(NamedTuple):
    """When a chain stops."""

    most: int  # iterations
    patience: int  # the paper's rule: this many in a row, for each object, without a birth or a death
    jumps: int = 2**62  # or this many births and deaths, after which the odds of existing are known
    burn: int = 0  # iterations at the start, which are not part of the posterior
    heat: float = 1.0  # the power of the likelihood, which rises from this to 1 as they pass
    thin: int = 10


class Chain(NamedTuple):
    """What a run leaves."""

    trace: np.ndarray  # for each kept state: iteration, log posterior, objects, mean noise variance
    samples: np.ndarray  # the objects of those states, in order, one a row
    best: np.ndarray  # the same for the most probable state visited
    moves: np.ndarray  # (proposed, accepted) for each of `MOVES`
    burnt: int  # the states of the burn-in
    converged: bool  # it stopped by a rule, before the most iterations


def sample(
    scene: Scene,
    prior: Prior,
    schedule: Schedule,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
    frozen: np.ndarray | None = None,
) -> Chain:
    """Run a chain from the objects in `start`, among `frozen` ones, which neither move nor are listed.

    Log posteriors are relative to the frozen objects alone, with the noise integrated out.
    """
    start, frozen = (np.zeros((0, len(MARKS))) if each is None else each for each in (start, frozen))
    most = len(prior.log_count) - 1
    state = make_state(scene, len(frozen) + most + 2)
    order, fit, n = np.arange(len(state.marks)), scene.sums.copy(), 0

    def admit(marks: np.ndarray, overlap: float) -> bool:
        state.marks[n] = marks
        fits = place(scene, prior, state, n, order[:n], -1) <= overlap
        return fits and explain(scene, prior, state, order[: n + 1], fit) > -math.inf

    for marks in frozen:
        n += admit(marks, 0.99)
    held = n
    for marks in start:
        n += n - held < most and voxel_of(prior.allowed, marks) >= 0 and admit(marks, prior.overlap)
    kept = schedule.most // schedule.thin + 1
    trace, samples = np.empty((kept, 4)), np.empty(((kept + 1) * most, HOST + 1))
    moves, chances = np.zeros((2, len(MOVES)), "int64"), np.cumsum(_CHANCES[int(scene.free)])
    work = np.array([order, order]), np.array([fit, fit])
    done, n_best = _run(scene, prior, state, schedule, rng, chances, held, n, *work, trace, samples, moves)
    trace = trace[: done // schedule.thin].copy()
    listed = samples[most : most + int(trace[:, 2].sum())].copy()
    return Chain(
        trace, listed, samples[:n_best].copy(), moves, schedule.burn // schedule.thin, done < schedule.most
    )


@kernel
def _choose(chances: np.ndarray, settling: bool, rng: np.random.Generator) -> int:
    least = chances[SHIFT - 1] if settling else 0.0
    chance = least + (1 - least) * rng.random()
    for move in range(NOISE):
        if chance < chances[move]:
            return move
    return NOISE


@kernel
def _propose(
    prior: Prior, marks: np.ndarray, move: int, order: np.ndarray, held: int, n: int, rng: np.random.Generator
) -> float:
    """Swap the objects that would go to the end of the living, and write new ones in the next slots."""
    movable = n - held
    if movable < REMOVED[move] or movable + ADDED[move] - REMOVED[move] >= len(prior.log_count):
        return -math.inf
    for last in range(n - 1, n - 1 - REMOVED[move], -1):
        chosen = held + int(rng.random() * (last + 1 - held))
        order[chosen], order[last] = order[last], order[chosen]
    old, new = marks[order[n - 1]], marks[order[n]]
    if move == BIRTH:
        return birth(prior, new, movable, rng)
    if move == DEATH:
        return death(prior, old, movable)
    if move == SPLIT:
        return split(prior, old, new, marks[order[n + 1]], movable, rng)
    if move == MERGE:
        return merge(prior, new, old, marks[order[n - 2]], movable, rng)
    return modify(move, old, new, rng)


@kernel
def _arrange(
    scene: Scene, prior: Prior, state: State, move: int, order: np.ndarray, n: int, trial: np.ndarray
) -> bool:
    """Order the slots as the move would leave them, and place the new objects if the prior allows them."""
    staying, size = n - REMOVED[move], n - REMOVED[move] + ADDED[move]
    for i in range(len(order)):  # the new objects come before those that go
        moved = i + REMOVED[move] if i < size else i - ADDED[move]
        trial[i] = order[moved if staying <= i < n + ADDED[move] else i]
    for i in range(staying, size):
        if voxel_of(prior.allowed, state.marks[trial[i]]) < 0:
            return False
    twin = order[n - 1] if move == LINE else -1
    for i in range(staying, size):
        if place(scene, prior, state, trial[i], trial[:i], twin) > prior.overlap:
            return False
    return True


@kernel
def _list(state: State, slots: np.ndarray, held: int, out: np.ndarray) -> None:
    for i in range(held, len(slots)):
        row = out[i - held]
        for mark in range(AMPLITUDE):
            row[mark] = state.marks[slots[i], mark]
        row[AMPLITUDE], row[ERROR] = state.amplitudes[0, i], math.sqrt(state.amplitudes[1, i])
        row[FLUX], row[SHADE], row[HOST], most = row[AMPLITUDE] / state.norms[slots[i]], 0, i - held, 0.0
        for j in range(held, len(slots)):
            if state.amplitudes[0, j] > row[AMPLITUDE]:
                light = state.amplitudes[0, j] * state.gram[slots[i], slots[j]]
                row[SHADE] += light
                if light > most:
                    row[HOST], most = j - held, light


@kernel
def _run(
    scene: Scene,
    prior: Prior,
    state: State,
    schedule: Schedule,
    rng: np.random.Generator,
    chances: np.ndarray,
    held: int,
    alive: int,
    orders: np.ndarray,
    fits: np.ndarray,
    trace: np.ndarray,
    samples: np.ndarray,
    moves: np.ndarray,
) -> tuple[int, int]:
    """Gives the iterations done, and the number of objects in the best state, which heads `samples`."""
    n, order, trial, fit, trial_fit = alive, orders[0], orders[1], fits[0], fits[1]
    heard, count, noise = 1.0 if scene.heard else 0.0, prior.log_count, state.noise
    base = explain(scene, prior, state, order[:held], fit) + marginal(fit, scene.freedom)
    charge = explain(scene, prior, state, order[:n], fit)
    best = score = heard * (charge + marginal(fit, scene.freedom) - base) + count[n - held]
    _list(state, order[:n], held, samples)
    n_best, listed, last_jump, jumps = n - held, len(count) - 1, schedule.burn, 0
    for iteration in range(1, schedule.most + 1):
        move = _choose(chances, iteration <= min(schedule.burn, _SETTLE * (n - held)), rng)
        moves[0, move] += 1
        if move == NOISE:
            draw_noise(fit, scene.freedom, noise, rng)
            moves[1, move] += 1
        else:
            size = n - REMOVED[move] + ADDED[move]
            ratio = _propose(prior, state.marks, move, order, held, n, rng)
            if ratio > -math.inf and _arrange(scene, prior, state, move, order, n, trial):
                new_charge = explain(scene, prior, state, trial[:size], trial_fit)
                ratio += count[size - held] - count[n - held]
                power = heard * schedule.heat ** max(1 - iteration / (_WARM * schedule.burn + 1), 0.0)
                ratio += power * (new_charge - charge + misfit(fit, noise) - misfit(trial_fit, noise))
                if math.log(rng.random()) < ratio:
                    if size != n and iteration > schedule.burn:
                        last_jump, jumps = iteration, jumps + 1
                    n, charge, order, trial, fit, trial_fit = size, new_charge, trial, order, trial_fit, fit
                    moves[1, move] += 1
                    score = heard * (charge + marginal(fit, scene.freedom) - base) + count[n - held]
                    if score > best:
                        best, n_best = score, n - held
                        _list(state, order[:n], held, samples)
        if iteration % schedule.thin == 0:
            explain(scene, prior, state, order[:n], trial_fit)
            _list(state, order[:n], held, samples[listed:])
            listed += n - held
            row = trace[iteration // schedule.thin - 1]
            row[0], row[1], row[2], row[3] = iteration, score, n - held, 0
            for variance in noise[1]:
                row[3] += variance / noise.shape[1]
            if iteration - last_jump >= schedule.patience * max(n - held, 1) or jumps >= schedule.jumps:
                return iteration, n_best
    return schedule.most, n_best

"""From a simulator or a labelled cube to a folder of models."""

import json
import logging
import os
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.radio.networks.interface import FORMAT_VERSION, OUTPUTS
from cubeflow.radio.networks.model_files import Models, load_model, shipped_card
from cubeflow.radio.networks.train.examples import Examples, telescope_examples
from cubeflow.radio.networks.train.labelled import cube_examples
from cubeflow.radio.networks.train.validate import figures, hold_out

log = logging.getLogger("cubeflow")
PathLike = str | os.PathLike[str]
# Learning rates: from scratch, and from trained weights with simulated examples or a cube's few.
_RATE, _SIMULATED_RATE, _CUBE_RATE = 2.5e-3, 9e-4, 2e-4
_MOST_EPOCHS = 30  # by default; more would learn a small catalogue by heart
_FEWEST_GALAXIES = 10


def train_networks(
    output: PathLike,
    *,
    cube: Any = None,
    truth: Any = None,
    telescopes: int | None = None,
    start: Models = None,
    samples: int | None = None,
    only: str | None = None,
    seed: int = 0,
    cache: PathLike | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Path:
    """Train the classifier and the regressor, and write them as ONNX with their cards.

    It needs the `train` extra, and uses a GPU if PyTorch finds one.

    Parameters
    ----------
    output : path
        The folder to write, which `find` then takes as `models`.
    cube, truth : optional
        Your own cube, and a complete catalogue of it with `ra dec freq flux hi_size w20 inclination pa`.
    telescopes : int, optional
        How many random telescopes to simulate: by default 700, or none if there is a cube.
    start : "shipped", "scratch" or path, optional
        The weights to start from: by default the shipped ones if there is a cube.
    samples : int, optional
        Augmented examples that each network sees: by default 1.5 million, or 30 passes if that is fewer.
    only : {"classifier", "regressor"}, optional
    seed : int
    cache : path, optional
        A folder that keeps the simulated examples for later runs.
    overwrite : bool
    **overrides
        As for `open_cube`.

    Returns
    -------
    pathlib.Path
        The folder of the models.
    """
    if missing := [name for name in ("torch", "onnx", "onnxscript") if find_spec(name) is None]:
        raise CubeflowError(f"training needs {', '.join(missing)}: install cubeflow with its extra [train]")
    if (cube is None) != (truth is None):
        raise CubeflowError("give both cube and truth, or neither")
    if only not in (None, *OUTPUTS):
        raise CubeflowError(f"only must be classifier or regressor, not {only!r}")
    folder, kinds = Path(output).expanduser(), [only] if only else list(OUTPUTS)
    if not overwrite and any((folder / f"{kind}.onnx").exists() for kind in kinds):
        raise OutputExistsError(f"{folder} already holds a model: give --overwrite to replace it")
    telescopes = (700 if cube is None else 0) if telescopes is None else telescopes
    start = start or ("scratch" if cube is None else "shipped")
    initial = {
        kind: None if start == "scratch" else load_model(kind, None if start == "shipped" else start)
        for kind in kinds
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CubeflowError(f"{folder}: cannot write the models there ({error.strerror})") from None
    parts = [] if cube is None else cube_examples(cube, truth, **overrides)
    for telescope in tqdm(range(telescopes), desc="simulate", unit="telescope", delay=2):
        parts.append(telescope_examples(seed, telescope, Path(cache).expanduser() if cache else None))
    if (galaxies := sum(int(part.real.sum()) for part in parts)) < _FEWEST_GALAXIES:
        raise CubeflowError(
            f"only {galaxies} peaks lie in a known galaxy, and training needs {_FEWEST_GALAXIES}"
        )
    examples = Examples.join(parts)
    held = None
    if cube is not None:  # simulated examples are judged by the benchmarks, on other telescopes
        examples, held = hold_out(examples, seed)
        if not 0.2 < (ratio := figures("regressor", load_model("regressor"), held)["flux_ratio"]) < 5:
            raise CubeflowError(f"the cube's fluxes are {ratio:g} times the truth's: check the units of both")
    samples = samples or min(1_500_000, _MOST_EPOCHS * len(examples.real))
    options = {
        "cube": cube,
        "truth": truth,
        "telescopes": telescopes,
        "start": start,
        "samples": samples,
        "seed": seed,
    }
    for kind in kinds:
        model = _train_one(kind, examples, initial[kind], samples, cube is not None, seed)
        (folder / f"{kind}.onnx").write_bytes(model)
        card = _card(kind, options, examples)
        if start == "shipped":  # later releases ship other weights
            card["started_from"] = shipped_card(kind)
        if held is not None:
            stages = {"before": initial[kind] or load_model(kind), "after": model}
            card["held_out"] = {stage: figures(kind, each, held) for stage, each in stages.items()}
            log.info("%s on %d held-out peaks: %s", kind, len(held.real), card["held_out"])
        (folder / f"{kind}.json").write_text(json.dumps(card, indent=2) + "\n", encoding="utf-8")
    return folder


def _train_one(
    kind: str, examples: Examples, initial: bytes | None, samples: int, has_cube: bool, seed: int
) -> bytes:
    import torch

    from cubeflow.radio.networks.train.architectures import Classifier, Regressor
    from cubeflow.radio.networks.train.fit import fit
    from cubeflow.radio.networks.train.onnx_weights import load_weights, to_onnx

    torch.manual_seed(seed)
    network = Classifier() if kind == "classifier" else Regressor()
    if initial is not None:
        load_weights(network, initial)
    rate = _RATE if initial is None else _CUBE_RATE if has_cube else _SIMULATED_RATE
    fit(network, examples, samples, rate, has_cube, seed)
    return to_onnx(network, network.inputs)


def _card(kind: str, options: dict[str, Any], examples: Examples) -> dict[str, Any]:
    words = ["cubeflow", "train", "-o", "models", "--only", kind]
    for name, value in options.items():
        if value is not None:
            is_path = isinstance(value, str | os.PathLike)
            words += [
                f"--{name}",
                Path(value).name if is_path else str(value if np.isscalar(value) else name.upper()),
            ]
    return {
        "format_version": FORMAT_VERSION,
        "cubeflow": __version__,
        "command": shlex.join(words),
        "seed": options["seed"],
        "data": "simulated" if options["cube"] is None else "a user's cube and catalogue",
        "peaks": len(examples.real),
        "peaks_in_galaxies": int(examples.real.sum()),
    }

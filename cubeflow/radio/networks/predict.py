"""Judge and measure peaks with the trained networks."""

from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.radio.matched.bank import PEAK
from cubeflow.radio.networks import runtime as onnx
from cubeflow.radio.networks.cutouts import Cutouts, CutoutSampler, unsuitable
from cubeflow.radio.networks.interface import ANGLE_BINS, KMS_UNIT, TARGETS
from cubeflow.radio.networks.model_files import Models, load_model
from cubeflow.radio.noise.model import Noise, require_radio

# The classifier's zero point, tuned by `tests/benchmarks/accuracy.py`, and the peaks that it counts for.
_ZERO_POINT, _ZERO_POINT_WEIGHT = 0.8, 20
_MOST_FOR_NOISE = 3.0  # in log odds; a negative peak that looks still more like a source may be absorption
_MOST_EVIDENCE = 8.0  # in log odds; a strong peak stays, however strange it looks


def classify_peaks(cube: Any, peaks: Table, noise: Noise, *, models: Models = None) -> Table:
    """Refine each peak's `reliability` by how much it looks like a galaxy. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    peaks : astropy.table.Table
        From `estimate_reliability`.
    noise : Noise
    models : path, optional
        A folder that `train` wrote; by default the shipped networks.

    Returns
    -------
    astropy.table.Table
        The peaks, with `evidence`, the log odds that the classifier added to `reliability`.
    """
    peaks = peaks.copy()
    evidence = _predict("classifier", models, cube, peaks, noise)[1][:, 0]
    evidence = evidence + _zero_point(models, cube, peaks, noise)
    peaks["evidence"] = np.clip(np.nan_to_num(evidence), -_MOST_EVIDENCE, _MOST_EVIDENCE)
    peaks["reliability"] = with_evidence(peaks["reliability"], peaks["evidence"])
    return peaks


def _zero_point(models: Models, cube: Any, peaks: Table, noise: Noise) -> float:
    """What makes the classifier's outputs the logarithms of likelihood ratios in this cube's own noise.

    Over noise, any likelihood ratio has a mean of 1. Negative peaks, turned over, are such noise.
    Much of that mean comes from peaks too rare to be in a sample, so only a mean above 1 is believed.
    """
    if not len(peaks) or not len(rows := peaks.meta.get("noise_peaks", ())):
        return _ZERO_POINT
    negative = Table(rows, names=PEAK)
    negative["snr"], negative["reliability"] = -negative["snr"], 0.0
    outputs = _predict("classifier", models, cube, negative, noise, sign=-1)[1][:, 0]
    ratios = np.exp(np.minimum(outputs[np.isfinite(outputs)] + _ZERO_POINT, _MOST_FOR_NOISE))
    mean = (ratios.sum() + _ZERO_POINT_WEIGHT) / (len(ratios) + _ZERO_POINT_WEIGHT)
    return _ZERO_POINT - np.log(max(mean, 1))


def with_evidence(reliability: Any, evidence: Any) -> np.ndarray:
    """Add log odds to a probability."""
    return special.expit(special.logit(np.asarray(reliability)) + np.asarray(evidence))


def regress_peaks(cube: Any, peaks: Table, noise: Noise, *, models: Models = None) -> Table:
    """Estimate the galaxy behind each peak. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    peaks : astropy.table.Table
        From `estimate_reliability` or `classify_peaks`.
    noise : Noise
    models : path, optional
        A folder that `train` wrote; by default the shipped networks.

    Returns
    -------
    astropy.table.Table
        The peaks, with `x_net y_net z_net flux_net hi_size_net w20_net inclination_net pa_net` in the
        catalogue's units, and their 68% errors. `measure_sources` uses them where they do better.
    """
    sampler, outputs = _predict("regressor", models, cube, peaks, noise)
    peaks, count = peaks.copy(), len(TARGETS)
    if not len(peaks):
        return peaks
    value, error = (
        dict(zip(TARGETS, part.T, strict=True))
        for part in (outputs[:, :count], np.exp(outputs[:, count : 2 * count]))
    )
    z = np.asarray(peaks["z"]).astype(int)
    offsets = np.array([value["dy"], value["dx"]])
    errors = np.sqrt(sampler.to_pixels**2 @ np.array([error["dy"], error["dx"]]) ** 2)
    columns = {
        "z": (
            peaks["z"] + value["dz"] * KMS_UNIT / sampler.channel_kms[z],
            error["dz"] * KMS_UNIT / abs(sampler.channel_kms[z]),
        ),
        "y": (peaks["y"] + sampler.to_pixels[0] @ offsets, errors[0]),
        "x": (peaks["x"] + sampler.to_pixels[1] @ offsets, errors[1]),
        "inclination": (np.clip(np.degrees(value["inclination"]), 0, 90), np.degrees(error["inclination"])),
        "pa": _position_angles(outputs[:, 2 * count : -1], sampler, peaks, Geometry.of(cube)),
    }
    units = {"flux": outputs[:, -1] * sampler.flux_scale[z], "size": sampler.beam_arcsec, "w20": KMS_UNIT}
    for name, unit in units.items():
        estimate = np.exp(value[f"log_{name}"]) * unit
        columns[name.replace("size", "hi_size")] = estimate, estimate * error[f"log_{name}"]
    for name, (estimate, spread) in columns.items():
        peaks[f"{name}_net"], peaks[f"{name}_net_err"] = estimate, spread
    return peaks


def _predict(
    kind: str, models: Models, cube: Any, peaks: Table, noise: Noise, sign: int = 1
) -> tuple[CutoutSampler, np.ndarray]:
    """Each peak's outputs, followed by its flux unit. The cube is multiplied by `sign`."""
    require_radio(cube, noise)
    if missing := {"x", "y", "z", "snr", "size", "width", "reliability"} - set(peaks.colnames):
        raise CubeflowError(f"peaks lacks the columns {sorted(missing)}: use those of estimate_reliability")
    geometry = Geometry.of(cube)
    model = load_model(kind, models)
    if reason := unsuitable(geometry):
        raise CubeflowError(f"the networks do not apply to this cube: {reason}")
    sampler = CutoutSampler.of(geometry, noise)
    if not len(peaks):
        return sampler, np.zeros((0, 2))
    results, order = sampler.apply(
        kind, cube, noise, peaks, partial(_run, model, sign), coarse=kind == "regressor"
    )
    return sampler, np.concatenate(results)[np.argsort(order)]


def _run(model: bytes, sign: int, cutouts: Cutouts) -> np.ndarray:
    cutouts.fine[:, 0] *= sign
    return np.column_stack([onnx.run(model, cutouts._asdict()), cutouts.flux_unit])


def _position_angles(
    odds: np.ndarray, sampler: CutoutSampler, peaks: Table, geometry: Geometry
) -> tuple[np.ndarray, np.ndarray]:
    """The centre of the likeliest lobe in degrees on the sky, and the distance that holds 68%."""
    chances, centres = special.softmax(odds, 1), np.arange(ANGLE_BINS) * 2 * np.pi / ANGLE_BINS
    lobe = np.exp(12 * (np.cos(centres[:, None] - centres) - 1))
    angle = np.angle((chances * lobe[np.argmax(chances @ lobe, 1)] ** 0.3) @ np.exp(1j * centres))
    apart = abs(np.angle(np.exp(1j * (centres - angle[:, None]))))
    short = np.zeros(len(odds))  # by bisection, the most whole degrees that hold less than 68%
    for step in 2 ** np.arange(7, -1, -1):
        shares = np.clip((np.radians(short + step)[:, None] - apart) / centres[1] + 0.5, 0, 1)
        short += step * ((chances * shares).sum(1) < 0.683)
    dy, dx = sampler.to_pixels @ [np.cos(angle), np.sin(angle)]
    east, north = np.einsum(
        "nij,jn->in", geometry.sky_matrices(np.asarray(peaks["x"]), np.asarray(peaks["y"])), [dx, dy]
    )
    return np.degrees(np.arctan2(east, north)) % 360, short + 1

"""What the catalogue takes from an object's white light and its own spectrum."""

import numpy as np
from astropy.table import Table

from cubeflow.optical.measure.photometry import edge_flag
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.tuning import HOSTS


def continuum_rows(
    sources: Table, hosts: dict[int, Host], photometry: np.ndarray, noise: OpticalNoise
) -> list[dict]:
    """Each white-light source as a row of the catalogue, before it is given any line."""
    rows = []
    for at, (source, (size, magnitude, error)) in enumerate(zip(sources, photometry, strict=True)):
        row = {name: source[name] for name in ("x", "y", "reliability")} | {"size": size}
        row["y_err"], row["x_err"] = source["xy_err"] / noise.stretch
        row |= {
            "flag": edge_flag(row["y"], row["x"], row["size"], noise),
            "line": "",
            "n_lines": 0,
            "kind": "",
        }
        row |= {
            "continuum": True,
            "continuum_snr": source["snr"],
            "magnitude": magnitude,
            "magnitude_err": error,
        }
        rows.append(row | (best_solution(hosts[at]) if at in hosts else {}))
    return rows


def best_solution(host: Host) -> dict:
    """The columns of a host's redshift, if that is more likely than not."""
    if (best := host.solutions[0]).probability < 0.5:
        return {}
    columns = {"redshift": best.redshift, "redshift_err": best.error, "kind": best.kind}
    return columns | {"redshift_probability": best.probability}


def merged(emitter: dict, host: dict, is_own: bool) -> dict:
    """One row for an emitter and its continuum. Lines that are the host's own take its place."""
    kept = ["continuum", "continuum_snr", "magnitude", "magnitude_err"]
    if "redshift" in host and (is_own or "redshift" not in emitter):
        kept += ["kind", "redshift_probability"]
        # The templates' error leaves out the velocity of a galaxy's Lyα.
        is_lyman = emitter["line"] == "Lyalpha" and host["kind"] == "galaxy"
        if not (is_lyman or emitter.get("redshift_err", np.inf) < host["redshift_err"]):
            kept += ["redshift", "redshift_err"]
    if is_own:
        kept += ["x", "y", "x_err", "y_err"]
    return (
        emitter
        | {name: host[name] for name in kept}
        | {"reliability": max(emitter["reliability"], host["reliability"])}
    )


def alternatives(source: dict, host: Host) -> dict[str, float]:
    """The likeliest redshifts but the listed one. They share the probability that it leaves."""
    redshift, left = source.get("redshift", np.nan), 1 - source.get("redshift_probability", 0)
    others = [s for s in host.solutions if not abs(s.redshift - redshift) < 5 * s.error]
    room = 1 - sum(s.probability for s in host.solutions if s not in others)
    columns = {}
    for rank, solution in zip((2, 3), others, strict=False):
        columns[f"redshift_{rank}"] = solution.redshift
        columns[f"redshift_{rank}_probability"] = solution.probability * np.clip(
            left / max(room, 1e-12), 0, 1
        )
    return columns


def equivalent_width(line: dict, host: Host, noise: OpticalNoise) -> dict[str, float]:
    """As observed; unknown unless the continuum has a S/N of 3 around the line."""
    sampling, z = noise.sampling, line["z"]
    near = abs(np.arange(noise.shape[0]) - z) < HOSTS.continuum_kms / abs(sampling.at(sampling.kms, z))
    level = sampling.at(host.own.level, z)
    snr = level * np.sqrt(host.weights[near].sum() / noise.correlated_planes)
    if not snr > 3:
        return {}
    scale = abs(sampling.at(sampling.step, z)) / (level * noise.unit)
    error = np.hypot(line["voxel_sum_err"], line["voxel_sum"] / snr)
    return {"equivalent_width": scale * line["voxel_sum"], "equivalent_width_err": scale * error}

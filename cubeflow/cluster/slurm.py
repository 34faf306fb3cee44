"""Workers as SLURM jobs."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import dask

from cubeflow.cluster.remote import count_range, memory_bytes, need, owning_client
from cubeflow.model.errors import CubeflowError

_KEYS = "~/.cache/cubeflow"
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def slurm_cluster(
    jobs: int | tuple[int, int] = 1,
    *,
    cores: int = 8,
    memory: str | None = None,
    walltime: str = "02:00:00",
    **options: Any,
) -> Any:
    """Submit workers to SLURM, and connect to them. Needs the extra `[slurm]`.

    Every connection uses TLS, with a key made for this cluster alone, since whoever reaches a scheduler
    can run code as its owner. The dashboard listens on loopback only.

    Parameters
    ----------
    jobs : int or (least, most)
        With a range, jobs are submitted and cancelled as the work needs.
    cores : int
        For each job. They are shared among processes of up to four threads.
    memory : str, optional
        For each job; by default 2 GB a core. Tiles are sized to fit.
    walltime : str
    **options
        For `dask_jobqueue.SLURMCluster`, such as `queue`, `account` and `interface`. The key is handed to
        the jobs in `shared_temp_directory`, by default `~/.cache/cubeflow`, in a folder that only you can read.

    Returns
    -------
    distributed.Client
        `find` now runs on it. Closing it, or leaving its `with` block, cancels the jobs.
    """
    (least, most), cores = count_range(jobs, "jobs"), count_range(cores, "cores")[1]
    size = memory_bytes(memory or f"{2 * cores}GB")
    jobqueue = need("dask_jobqueue", "slurm")
    if shutil.which("sbatch") is None:
        raise CubeflowError("sbatch was not found: call slurm_cluster where jobs can be submitted")
    keys = None
    if options.setdefault("security", True) is True:
        folder = options.get("shared_temp_directory") or dask.config.get(
            "jobqueue.slurm.shared-temp-directory"
        )
        options["security"], keys = _new_keys(Path(os.path.expandvars(folder or _KEYS)).expanduser())
    options["security"] = options["security"] or None
    options.setdefault("processes", cores // max(n for n in range(1, 5) if cores % n == 0))
    scheduler, extra = (
        options.pop(name, None) or dask.config.get(f"jobqueue.slurm.{name}")
        for name in ("scheduler_options", "worker_extra_args")
    )
    cluster = jobqueue.SLURMCluster(
        cores=cores,
        memory=f"{size}B",
        walltime=walltime,
        scheduler_options={"dashboard_address": "127.0.0.1:8787", **(scheduler or {})},
        worker_extra_args=[*_NO_DASHBOARD, *(extra or [])],
        **options,
    )
    client = owning_client(cluster, keys)

    async def submit() -> None:
        cluster.scale(jobs=most if least == most else max(least, 1))
        await cluster._correct_state()  # a job that sbatch refuses would otherwise only be logged

    try:
        cluster.sync(submit)
    except RuntimeError as error:
        client.close()
        cause = " ".join(str(error).rpartition("stderr:")[2].split())
        raise CubeflowError(f"sbatch refused the job: {cause}") from None
    if least < most:  # idle jobs are kept through the gaps between stages
        cluster.adapt(minimum_jobs=least, maximum_jobs=most, wait_count=30)
    return client


def _new_keys(folder: Path) -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """Dask's Security for one cluster, and the private folder of its files."""
    from distributed.security import Security

    need("cryptography", "slurm")
    made = Security.temporary()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        keys = tempfile.TemporaryDirectory(prefix="tls-", dir=folder.resolve())
        key, certificate = Path(keys.name, "key.pem"), Path(keys.name, "certificate.pem")
        key.touch(0o600)
        key.write_text(made.tls_worker_key)
        certificate.write_text(made.tls_worker_cert)
    except OSError as error:
        raise CubeflowError(
            f"{folder}: {error.strerror}; give shared_temp_directory for the TLS key"
        ) from None
    files = {"key": str(key), "cert": str(certificate)}
    roles = {
        f"tls_{role}_{kind}": files[kind] for role in ("client", "scheduler", "worker") for kind in files
    }
    return Security(require_encryption=True, tls_ca_file=files["cert"], **roles), keys

"""Workers as SLURM jobs."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Security
from distributed.deploy.spec import ProcessInterface

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.clusters.remote import count_range, memory_bytes, need, owning_client
from cubeflow.engine.memory import WORKER_ENVIRONMENT

log = logging.getLogger("cubeflow")
_KEYS = "~/.cache/cubeflow"
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def slurm_cluster(
    jobs: int | tuple[int, int] = 1,
    *,
    cores: int = 8,
    memory: str | None = None,
    walltime: str = "02:00:00",
    **options: Any,
) -> Client:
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
        the jobs in a private folder within `shared_temp_directory`, by default `~/.cache/cubeflow`.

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
        default = dask.config.get("jobqueue.slurm.shared-temp-directory") or _KEYS
        folder = options.get("shared_temp_directory") or default
        options["security"], keys = _new_keys(Path(os.path.expandvars(folder)).expanduser())
    options["security"] = options["security"] or None
    options.setdefault("processes", cores // max(n for n in range(1, 5) if cores % n == 0))
    scheduler, extra, prologue = (
        options.pop(name, None) or dask.config.get(f"jobqueue.slurm.{name}")
        for name in ("scheduler_options", "worker_extra_args", "job_script_prologue")
    )
    exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
    refusals: list[str] = []
    cluster = jobqueue.SLURMCluster(
        job_cls=_job_class(jobqueue, refusals),
        cores=cores,
        memory=f"{size}B",
        walltime=walltime,
        scheduler_options={"dashboard_address": "127.0.0.1:8787", **(scheduler or {})},
        worker_extra_args=[*_NO_DASHBOARD, *(extra or [])],
        job_script_prologue=[*exports, *(prologue or [])],
        **options,
    )
    client = owning_client(cluster, keys)

    async def submit() -> None:
        cluster.scale(jobs=most if least == most else max(least, 1))
        await cluster

    cluster.sync(submit)
    if refusals:
        client.close()
        raise CubeflowError(f"sbatch refused the job: {refusals[0]}")
    if least < most:  # idle jobs are kept through the gaps between stages
        cluster.adapt(minimum_jobs=least, maximum_jobs=most, wait_count=30)
    return client


def _job_class(jobqueue: Any, refusals: list[str]) -> type:
    """Jobs that note a refusal. One that raised would leave a cluster that cannot be closed."""

    class Job(jobqueue.slurm.SLURMJob):
        async def start(self) -> None:
            try:
                await super().start()
            except RuntimeError as error:
                refusals.append(" ".join(str(error).rpartition("stderr:")[2].split()))
                log.warning("a job was not submitted: %s", refusals[-1])
                await ProcessInterface.start(self)

    return Job


def _new_keys(folder: Path) -> tuple[Security, tempfile.TemporaryDirectory[str]]:
    """Dask's Security for one cluster, and the private folder of its files."""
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
    roles = ("client", "scheduler", "worker")
    settings = {f"tls_{role}_{kind}": file for role in roles for kind, file in files.items()}
    return Security(require_encryption=True, tls_ca_file=files["cert"], **settings), keys

"""Workers as SLURM jobs."""

import os
import shutil
from pathlib import Path
from typing import Any

import dask

from cubeflow.cluster.remote import count_range, need, owning_client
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
        the jobs in `shared_temp_directory`, by default `~/.cache/cubeflow`, in files that only you can read.

    Returns
    -------
    distributed.Client
        `find` now runs on it. Closing it, or leaving its `with` block, cancels the jobs.
    """
    jobqueue, (least, most) = need("dask_jobqueue", "slurm"), count_range(jobs, "jobs")
    count_range(cores, "cores")
    if shutil.which("sbatch") is None:
        raise CubeflowError("sbatch was not found: call slurm_cluster where jobs can be submitted")
    if options.setdefault("security", True) is True:
        need("cryptography", "slurm")
        keys = options.get("shared_temp_directory") or dask.config.get("jobqueue.slurm.shared-temp-directory")
        options["shared_temp_directory"] = keys = os.path.expandvars(Path(keys or _KEYS).expanduser())
        Path(keys).mkdir(mode=0o700, parents=True, exist_ok=True)
    options["security"] = options["security"] or None
    options.setdefault("processes", cores // max(n for n in range(1, 5) if cores % n == 0))
    scheduler, extra = (
        options.pop(name, None) or dask.config.get(f"jobqueue.slurm.{name}")
        for name in ("scheduler_options", "worker_extra_args")
    )
    cluster = jobqueue.SLURMCluster(
        cores=cores,
        memory=memory or f"{2 * cores}GB",
        walltime=walltime,
        scheduler_options={"dashboard_address": "127.0.0.1:8787", **(scheduler or {})},
        worker_extra_args=[*_NO_DASHBOARD, *(extra or [])],
        **options,
    )
    client = owning_client(cluster)
    if least < most:
        cluster.adapt(
            minimum_jobs=least, maximum_jobs=most, wait_count=30
        )  # outlasts the gaps between stages
        return client
    try:
        cluster.scale(jobs=most)
        cluster.sync(cluster._correct_state)  # a job that sbatch refuses would otherwise only be logged
    except RuntimeError as error:
        client.close()
        cause = " ".join(str(error).rpartition("stderr:")[2].split())
        raise CubeflowError(f"sbatch refused the job: {cause}") from None
    return client

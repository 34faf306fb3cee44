"""A real single-node Slurm. Only these tests can reach it, so it does without MUNGE."""

import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from distributed import Client
from distributed.security import Security
from parts import assert_same, catalog_in, until

import cubeflow
from cubeflow import CubeflowError

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=batch Nodes=localhost Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def slurm(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.chdir(folder)
        serve("slurmctld", "-D").serving(6817)
        serve("slurmd", "-D", "-N", "localhost").serving(6818)
        until(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", "the node")
        yield
        ask("scancel", "--partition=batch")


def test_workers_use_tls_and_leave_with_the_client(cube, expected, tmp_path):
    with cubeflow.slurm_cluster(2, cores=1, interface="lo") as client:
        assert_same(cubeflow.find(cube, tmp_path, progress=False).catalog, expected)
        assert {address[:6] for address in (client.scheduler.address, *client.nthreads())} == {"tls://"}
        assert {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"} == {
            "127.0.0.1"
        }
        keys = list(Path("~/.cache/cubeflow").expanduser().iterdir())
        assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o700}
        with pytest.raises(OSError):  # another cluster's key
            Client(client.scheduler.address, security=Security.temporary(), timeout=1)
    until(lambda: not ask("squeue", "--noheader"), "the jobs to end")
    assert not any(key.exists() for key in keys)


def test_a_refused_job_is_an_error():
    with pytest.raises(CubeflowError, match=r"sbatch refused the job.*[Ii]nvalid partition"):
        cubeflow.slurm_cluster(1, cores=1, interface="lo", queue="none")


def test_the_example_job(cube, expected, tmp_path, start):
    script = Path(__file__).parents[2] / "deploy/slurm/find.sbatch"
    options = {"JOBS": "1", "CORES": "2", "DASK_JOBQUEUE__SLURM__INTERFACE": "lo"}
    start("sbatch", "--wait", "--output=log", "--open-mode=append", script, cube, tmp_path, **options).wait()
    assert_same(catalog_in(tmp_path), expected)

#!/bin/bash
# sbatch deploy/slurm/find.sbatch CUBE OUTPUT, from a shell in which cubeflow's Python is `python`.
# This job is the client and the scheduler. It submits the workers, and resumes if it is requeued.
#SBATCH --job-name=cubeflow
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

python - "$@" <<'PYTHON'
import logging
import os
import sys

import cubeflow

logging.basicConfig(format="%(message)s")
logging.getLogger("cubeflow").setLevel(logging.INFO)
cube, output = sys.argv[1:]
jobs, cores = int(os.environ.get("JOBS", 8)), int(os.environ.get("CORES", 16))
with cubeflow.slurm_cluster(jobs, cores=cores, walltime="04:00:00"):  # add queue=, account=, interface=
    print(cubeflow.find(cube, output, progress=False))
PYTHON

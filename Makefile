PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint integration peers

demo: .venv/installed
	$(BIN)/cubeflow demo -o demo --overwrite

test: .venv/dev
	$(BIN)/pytest -q -n 2

# Against real S3, Kubernetes and Slurm servers. Needs root on Debian or Ubuntu, and micromamba.
# Each part has a network of its own, so `make --jobs integration` runs them side by side.
integration: integration-failures integration-kubernetes integration-slurm integration-storage
integration-%: .venv/cluster .venv/programs .venv/servers/installed
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venv/servers/bin" tests/integration/run -q test_$*.py \
		--basetemp "$${TMPDIR:-/tmp}/cubeflow-$*" -p no:cacheprovider

# Against a real browser and the programs that read our exports. Needs root on Debian.
peers: .venv/peers .venv/programs
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q tests/peers/test_*.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/cluster: .venv/installed
	$(BIN)/pip install --quiet --editable ".[s3,slurm,kubernetes]" pytest
	touch $@

.venv/peers: .venv/dev
	$(BIN)/pip install --quiet playwright sofia-image-pipeline
	touch $@

# From Debian, since conda-forge's Slurm cannot load its own plugins.
.venv/programs: | .venv/installed
	which ip slurmctld slurmd chromium fitsverify || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends iproute2 slurmctld slurmd slurm-client chromium fitsverify; }
	touch $@

.venv/servers/installed: | .venv/installed
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/servers" --override-channels --channel conda-forge \
		etcd kubernetes-server minio-server
	touch $@

# PyTorch's default build for Linux brings several GB of CUDA; set TORCH to choose another.
TORCH ?= torch==2.13.0
.venv/dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint integration

demo: .venv/installed
	$(BIN)/cubeflow demo -o demo --overwrite

test: .venv/dev
	$(BIN)/pytest -q -n 2

# Against real S3, Kubernetes and SLURM servers from conda-forge. Needs Linux, micromamba, iproute2 and root.
integration: .venv/cluster .venv/servers/installed
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venv/servers/bin" tests/integration/run -q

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

.venv/servers/installed: | .venv/installed
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/servers" --override-channels --channel conda-forge \
		etcd kubernetes-server minio-server munge slurm
	touch $@

# PyTorch's default build for Linux brings several GB of CUDA; set TORCH to choose another.
TORCH ?= torch==2.13.0
.venv/dev: .venv/installed
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

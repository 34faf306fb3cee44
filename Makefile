PYTHON ?= python3
BIN = .venv/bin
# PyTorch's default build for Linux brings several GB of CUDA; set TORCH to choose another.
TORCH ?= torch==2.13.0
# Python compiles each module when it is first imported, which is far fewer than pip would.
INSTALL = $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs figures integration peers plain wheel

demo: .venv/installed
	$(BIN)/cubeflow demo -o demo --overwrite

# With more threads, BLAS and PyTorch spin while the other process holds their core.
test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in docs/_build/index.html. Its pictures are drawn anew; `figures` renews the repository's copies.
docs: $(addprefix docs/,$(wildcard notebooks/*.ipynb)) .venv/dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs docs/_build
	$(BIN)/python -m docs.figures docs/_build/_images

figures: .venv/dev
	$(BIN)/python -m docs.figures docs/figures

# A notebook's test leaves it here with its outputs, so after `make test` none runs again.
docs/notebooks/%.ipynb: notebooks/%.ipynb $(shell find cubeflow -name '*.py') | .venv/dev
	$(BIN)/pytest -q tests/test_notebooks.py -k $*

# Against real S3, Kubernetes and Slurm servers. Needs root on Debian or Ubuntu, and micromamba.
# Each part has a network of its own, so `make --jobs integration` runs them side by side.
integration: integration-failures integration-kubernetes integration-slurm integration-storage
integration-%: .venv/ci .venv/programs .venv/servers/installed
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venv/servers/bin" tests/integration/run -q test_$*.py \
		--basetemp "$${TMPDIR:-/tmp}/cubeflow-$*" -p no:cacheprovider

# Against a real browser and the programs that read our exports. Needs root on Debian.
peers: .venv/ci .venv/programs .venv/servers/installed
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venv/servers/bin" $(BIN)/pytest -q tests/peers/test_*.py

# A radio and an optical search with no extra installed. They leave the kernels compiled for the tests.
PLAIN = cd .venv/plain && bin/cubeflow
plain: | $(BIN)/pip
	$(PYTHON) -m venv --clear --without-pip .venv/plain
	$(BIN)/pip --python .venv/plain install --quiet --no-compile --editable .
	$(PLAIN) demo
	$(PLAIN) simulate --instrument muse --shape 600,40,40 --sources 12 -o field
	$(PLAIN) find field/simulated.fits -o lines --no-progress
	$(PLAIN) find field/simulated.fits -o selfi --no-progress --method selfi

# The demo from a read-only installation outside the checkout. FROM is wheel, git or oldest.
# With oldest, which takes the lower bound of each dependency, every command and export is run too.
wheel:
	.ci/wheel $(PYTHON) $(FROM)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) $(TORCH) --editable ".[dev]"
	touch .venv/installed $@

.venv/ci: pyproject.toml | $(BIN)/pip
	$(INSTALL) $(TORCH) --editable ".[ci]"
	touch .venv/installed .venv/dev $@

# From Debian, since conda-forge's Slurm cannot load its own plugins.
.venv/programs: | $(BIN)/pip
	which ip slurmctld slurmd chromedriver firefox-esr fitsverify || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends iproute2 slurmctld slurmd slurm-client fitsverify \
		chromium chromium-driver firefox-esr; }
	touch $@

.venv/servers/installed: | $(BIN)/pip
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/servers" --override-channels --channel conda-forge \
		etcd geckodriver kubernetes-server minio-server
	touch $@

PYTHON ?= python3
CONFIG ?= config/demo.yaml
SLOW ?= slow
# `make install CUDA=1` adds NVIDIA's libraries. A .venv that has them gets them again when rebuilt.
CUDA := $(if $(wildcard .venv/cuda-*),1,0)

BIN := .venv/bin
# Named by content and place, not dated: a .venv does not work after its folder moves.
STAMP := .venv/installed-$(shell { pwd; cat requirements.lock pyproject.toml; } | cksum | cut -d' ' -f1)
CUDA_STAMP := .venv/cuda-$(shell cksum < envs/cuda.lock | cut -d' ' -f1)
INSTALLED := $(STAMP) $(if $(filter-out 0 no,$(CUDA)),$(CUDA_STAMP))

.PHONY: run install test test-slow test-slurm test-conda lint format lock

run: $(INSTALLED)
	$(BIN)/potflow run $(CONFIG)

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadscope -m "$(SLOW)"

# As root on Debian: it installs SLURM, and starts and stops two nodes on loopback.
test-slurm: $(INSTALLED)
	$(BIN)/pytest tests/cluster

# Needs conda and a package index, and installs TensorFlow several times: about 15 GB in $TMPDIR.
test-conda: $(INSTALLED)
	$(BIN)/pytest tests/installs/check_*.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow/rules

lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" -o requirements.lock
	$(MAKE) install
	$(BIN)/python envs/pin.py

$(STAMP):
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' || { \
		echo "error: potflow needs Python 3.11 to 3.13, which TensorFlow 2.21 is built for." \
			"Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

$(CUDA_STAMP): $(STAMP)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r envs/cuda.lock
	touch $@

PYTHON ?= python3
CONFIG ?= config/demo.yaml

BIN := .venv/bin
# Named by content and place, not dated: a .venv does not work after its folder moves.
STAMP := .venv/installed-$(shell { pwd; cat requirements.lock pyproject.toml; } | cksum | cut -d' ' -f1)

.PHONY: run install test test-slow lint format lock

run: $(STAMP)
	$(BIN)/potflow run $(CONFIG)

install: $(STAMP)

test: $(STAMP)
	$(BIN)/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder -m "not slow"

test-slow: $(STAMP)
	$(BIN)/pytest --numprocesses 2 --dist loadscope -m slow

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

format: $(STAMP)
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow/rules

lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" -o requirements.lock

$(STAMP):
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' || { \
		echo "error: potflow needs Python 3.11 to 3.13, which TensorFlow 2.21 is built for." \
			"Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

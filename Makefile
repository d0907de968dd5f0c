# Each target does its own set-up. Slicer embeds Python 3.12, so its tests get an environment of their own.
PYTHON ?= python3
VENV ?= .venv
SLICER_VENV ?= .venv-slicer
SLICER_PYTHON ?= 3.12
BIN = $(VENV)/bin
WARM_UP = -c "from lungreg.jobs.warm_up import warm_up; warm_up()"
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)
# Engine tests that open our files with Slicer's readers, which the default Python lacks.
READ_BY_SLICER = $(shell grep -l 'importorskip("slicer")' Testing/Engine/*.py)

export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test lint test-engine test-slicer test-application package benchmark

demo: $(VENV)/.engine
	$(BIN)/lungreg demo

test: lint test-engine test-slicer

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-engine: $(VENV)/.test
	$(BIN)/python $(WARM_UP)
	$(BIN)/python $(PYTEST) Testing/Engine

test-slicer: $(SLICER_VENV)/.test
	$(SLICER_VENV)/bin/python $(WARM_UP)
	$(SLICER_VENV)/bin/python $(PYTEST) Testing/Slicer
	$(SLICER_VENV)/bin/python $(PYTEST) -k slicer $(READ_BY_SLICER)

# In the Slicer that LUNGREG_SLICER names. `make test` does not need it.
test-application: $(VENV)/.test
	$(BIN)/python -m Testing.Application $(ARGS)

package:
	$(PYTHON) -m Packaging.archive $(ARGS)

benchmark: $(VENV)/.engine
	$(BIN)/python -m Testing.Benchmarks.side_by_side $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.engine: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

# uv finds that Python, or else downloads it. PYENV_VERSION lets it see one that pyenv has.
$(SLICER_VENV)/bin/python: | $(VENV)/.test
	PYENV_VERSION=3.12 $(BIN)/uv run --isolated --no-project --python $(SLICER_PYTHON) python -m venv $(SLICER_VENV)

$(SLICER_VENV)/.test: pyproject.toml | $(SLICER_VENV)/bin/python
	$(SLICER_VENV)/bin/python -m pip install -q -e ".[slicer-test]"
	touch $@

# Each target does its own set-up. PYTHON must be 3.11 or 3.12.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test package benchmark

demo: $(VENV)/.engine
	$(BIN)/lungreg demo

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -c "from lungreg.jobs.warm_up import warm_up; warm_up()"
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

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

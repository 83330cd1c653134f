PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TESTS ?= tests

.PHONY: demo test lint bench robustness
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	$(BIN)/python notebooks/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(TESTS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.batches
	$(BIN)/python -m benchmarks.large
	$(BIN)/python -m benchmarks.small
	$(BIN)/python -m benchmarks.scaling

robustness: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.robustness nist $(NIST_FOLDER)
	$(BIN)/python -m benchmarks.robustness random

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PIN)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

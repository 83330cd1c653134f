PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TESTS ?= tests

.PHONY: demo test lint docs notebooks bench studies robustness
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	$(BIN)/python notebooks/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(TESTS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute --timeout 600 notebooks/*.ipynb

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.batches
	$(BIN)/python -m benchmarks.large
	$(BIN)/python -m benchmarks.small
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.penalties
	$(BIN)/python -m benchmarks.families
	$(BIN)/python -m benchmarks.mixtures speed
	$(BIN)/python -m benchmarks.mixed
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.cluster

studies: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.mixtures search

robustness: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.robustness nist $(NIST_FOLDER)
	$(BIN)/python -m benchmarks.robustness random

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PIN)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

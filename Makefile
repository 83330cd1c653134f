PYTHON ?= $(shell .ci/find-python $$(cat .python-version))
GLUM_PYTHON ?= $(shell .ci/find-python 3.14)
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = $(VENV)/peers
TESTS ?= tests

.PHONY: demo test audit lint docs notebooks peers bench h100 studies robustness
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	$(BIN)/python notebooks/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(TESTS)

audit: $(VENV)/.has-audit
	$(BIN)/python -m audit --jobs 2 $(MODELS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute --timeout 600 notebooks/*.ipynb

peers: $(VENV)/.has-bench $(PEERS)/.has-glum $(PEERS)/.has-numba

bench: peers
	$(BIN)/python -m benchmarks.batches
	$(BIN)/python -m benchmarks.irregular
	$(BIN)/python -m benchmarks.host
	$(BIN)/python -m benchmarks.large
	$(BIN)/python -m benchmarks.small
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.penalties
	$(BIN)/python -m benchmarks.families
	$(BIN)/python -m benchmarks.mixtures speed
	$(BIN)/python -m benchmarks.mixed
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.cluster

h100: $(VENV)/.has-bench $(PEERS)/.has-cuda
	$(BIN)/python -m benchmarks.h100

studies: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.mixtures search

robustness: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.robustness nist $(NIST_FOLDER)
	$(BIN)/python -m benchmarks.robustness random

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# glum has no build for Python 3.15.
$(PEERS)/.has-glum: | $(BIN)/python
	$(or $(GLUM_PYTHON),$(error glum needs Python 3.14. Install it, or name it with GLUM_PYTHON=)) -m venv --clear $(PEERS)/glum
	$(PEERS)/glum/bin/python -m pip install --quiet --only-binary :all: "glum>=3.4.1"
	touch $@

# numba needs a NumPy before 2.6, which only the processes that run it should see.
$(PEERS)/.has-numba: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --only-binary :all: --no-warn-conflicts --upgrade --target $(PEERS)/numba "numba>=0.68.1"
	touch $@

# The plugin must have jaxlib's version. Of CUDA it needs only the compiler.
$(PEERS)/.has-cuda: $(VENV)/.has-bench
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && \
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(PEERS)/cuda \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version nvidia-cuda-nvcc nvidia-nvvm
	touch $@

$(BIN)/python:
	$(or $(PYTHON),$(error mlejax needs Python 3.15. Install it, or name it with PYTHON=)) -m venv $(VENV)

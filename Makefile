# `make run` and `make test` each set up what they need in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# PyTorch and Triton are installed for `make run` only where a GPU's driver answers.
EXTRAS ?= $(shell (nvidia-smi -L || rocm-smi --showid) 2>/dev/null | grep -q GPU && echo '[gpu]')
# Each test process on a GPU takes about 1 GB of its memory, and some take several.
WORKERS ?= auto --maxprocesses 8
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist worksteal
# The tests' packages are compiled to bytecode as they are imported, since most of their files never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test-packages test test-slow test-all lint clean

run: $(VENV)/.installed
	$(BIN)/tilewright pool

test-packages: $(VENV)/.installed-tests

test: test-packages
	$(PYTEST) -m 'not slow' --require-coverage

test-slow: test-packages
	$(PYTEST) -m slow

test-all: test-packages
	$(PYTEST) --all-cases

lint: test-packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tilewright needs Python 3.11 or newer; set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.$(EXTRAS)'
	touch $@

$(VENV)/.installed-tests: pyproject.toml requirements-test.txt | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -r requirements-test.txt -e .
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-long lint

demo: .venv/installed
	$(BIN)/coherer demo

# The kernels' own tests and the fuzzing run with bounds checking, which compiles them anew.
CHECKED := tests/core tests/queues tests/dsp tests/decoder tests/fuzz tests/node/test_api.py
test: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist worksteal $(CHECKED)
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not alone and not long' $(addprefix --ignore=,$(CHECKED))
	$(BIN)/pytest -q -m alone

test-long: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("coherer needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[central]'
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PIP_FLAGS := --quiet --disable-pip-version-check
INSTALL := $(BIN)/pip install $(PIP_FLAGS) --constraint constraints.txt

# The idle threads of NumPy would spin in every test.
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo test test-long test-oldest lint

demo: .venv/installed
	$(BIN)/coherer demo

PARALLEL := -q -n 3 --dist worksteal

# The fuzzing and the kernels' own tests run with bounds checking, which compiles the kernels anew.
CHECKED := tests/core/frames tests/core/test_wire.py tests/queues tests/decoder tests/fuzz \
	tests/node/test_api.py $(filter-out tests/dsp/radios,$(wildcard tests/dsp/[a-z]*))

# CI goes on to test-long, so it need not run those tests twice.
test: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL) -m 'not long and not alone' $(addprefix --ignore=,$(if $(CI),$(CHECKED),tests/fuzz))

test-long: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(PARALLEL) -n 2 $(CHECKED)
	$(BIN)/pytest $(PARALLEL) -m 'long and not alone' $(addprefix --ignore=,$(CHECKED))
	$(BIN)/pytest -q -m alone

# Between them, these tests compile every protocol's kernels and call every dependency.
OLDEST := tests/core tests/test_yield.py tests/released tests/dsp/recordings \
	tests/dsp/satellite/test_orbits.py tests/central/web/test_access.py \
	tests/central/web/test_ignored.py $(addprefix tests/node/,cli/test_decode.py cli/test_help.py \
	config link outbox outputs/test_tables.py web/test_parts.py)
test-oldest: .venv/installed-oldest
	.venv/oldest/bin/pytest $(PARALLEL) -n 2 -m 'not long and not alone' $(OLDEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 16) or sys.exit("coherer needs Python 3.11 to 3.15: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[central]'
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/installed-oldest: pyproject.toml constraints-oldest.txt | .venv/installed
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install $(PIP_FLAGS) --constraint constraints-oldest.txt --editable '.[dev]'
	touch $@

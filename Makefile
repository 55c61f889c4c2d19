# Each target sets up .venv first, if it has to.
VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV_BIN := .tools/uv/bin/uv
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo warm-up test lint lock
install: .venv/installed

# `make install UV=1` is several times faster, but uv takes only PIP_FIND_LINKS from pip's settings.
ifdef UV
PIP := $(UV_BIN) pip install --python $(BIN)/python $(addprefix --find-links=,$(PIP_FIND_LINKS))
else
PIP := $(BIN)/pip install
endif

$(UV_BIN):
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

# uv finds that version among the installed Pythons, and downloads it if it is not there. PYTHON=PATH names one.
PYTHON ?= $(VERSION)
$(BIN)/python$(VERSION): | $(UV_BIN)
	$(UV_BIN) venv --quiet --clear --python $(PYTHON) .venv
	$(BIN)/python -m ensurepip --default-pip >/dev/null

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python$(VERSION) $(UV_BIN)
	$(PIP) --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/narm demo

warm-up: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.support.warm_up

# Two files at a time, in the order collected, so that the long cluster tests start early. A thread each, since
# OpenMP slows down manyfold when its threads have to share cores.
test: warm-up
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Moves every library to its latest release. Raise the lower bounds in pyproject.toml to match.
lock: | $(UV_BIN)
	$(UV_BIN) pip compile pyproject.toml --quiet --extra dev --upgrade --universal --python-version $(VERSION) \
		--no-annotate --custom-compile-command 'make lock' --output-file constraints.txt

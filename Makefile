# Each target sets up .venv first, if it has to.
PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo warm-up test lint
install: .venv/installed

# `make install UV=1` is several times faster, but uv takes only PIP_FIND_LINKS from pip's settings.
PIP := $(BIN)/pip install
ifdef UV
PIP := $(PIP) --quiet uv && $(BIN)/uv pip install --python $(BIN)/python $(addprefix --find-links=,$(PIP_FIND_LINKS))
endif

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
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

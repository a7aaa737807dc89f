PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

UV_ENVIRONMENT := build/uv
LOCK := $(UV_ENVIRONMENT)/bin/uv pip compile pyproject.toml --quiet --universal --no-annotate \
	--python-version $(shell cat .python-version) --custom-compile-command 'make lock'

.PHONY: demo test lint chaos bench bundles lock

demo: .venv/.daemon
	$(BIN)/stream-monitor demo

# Three processes keep two cores busy, since many tests wait for Kafka or a browser. Each gets one
# OpenMP thread: with more threads than cores, a fit spins and takes several times as long.
test: .venv/.everything
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

chaos: .venv/.everything
	$(BIN)/python -m tests.chaos

bench: .venv/.everything
	$(BIN)/python -m benchmarks

# Needs NASA's files: see `stream-monitor-train fetch`.
bundles: .venv/.everything
	$(BIN)/stream-monitor-train fit cmapss --out stream_monitor/bundles/cmapss
	$(BIN)/stream-monitor-train fit three-shaft --out stream_monitor/bundles/three-shaft

# Keeps each locked version that pyproject.toml allows. `make lock LOCK_FLAGS=--upgrade` updates all.
lock: | $(UV_ENVIRONMENT)/bin/uv
	$(LOCK) $(LOCK_FLAGS) --all-extras --output-file requirements/all.txt
	$(LOCK) --constraints requirements/all.txt --output-file requirements/daemon.txt

$(UV_ENVIRONMENT)/bin/uv:
	$(PYTHON) -m venv $(UV_ENVIRONMENT)
	$(UV_ENVIRONMENT)/bin/python -m pip install --quiet 'uv>=0.14.1'

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo needs no torch, which is a download of several GB.
.venv/.daemon: pyproject.toml requirements/daemon.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements/daemon.txt --editable .
	touch $@

.venv/.everything: pyproject.toml requirements/all.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements/all.txt --editable '.[training,dev]'
	touch $@ .venv/.daemon

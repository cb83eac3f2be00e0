PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo bytecode test test-tiers test-all lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fineweb-ablate run experiment=demo

# The tests start many processes, which may not be allowed to keep their bytecode.
bytecode: install
	$(BIN)/python -m compileall -q data_pipeline eval fineweb_ablate training

# tests/conftest.py marks as quick each test that has no tier's mark, so these two hold every test once.
test: bytecode
	$(PYTEST) -m quick

test-tiers: bytecode
	$(PYTEST) -m "not quick"

test-all: test test-tiers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

PYTHON ?= python3
BIN := .venv/bin
# Without libpcap's headers, live capture cannot be built, and its tests are skipped.
TEST_EXTRA := $(shell $(CC) -E -include pcap.h - </dev/null >/dev/null 2>&1 && echo test || echo test-core)

.PHONY: demo test lint docs bench

demo: .venv/.base
	$(BIN)/flowvax demo -o flowvax-demo

test: .venv/.$(TEST_EXTRA)
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.$(TEST_EXTRA) .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.base
	$(BIN)/python scripts/generate_command_reference.py

bench: .venv/.bench
	$(BIN)/python -m benchmarks all

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

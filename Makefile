PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint e2e soak bench pins

run: .venv/.run
	$(BIN)/handoff serve

demo: .venv/.run
	$(BIN)/handoff demo

test: .venv/.dev
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

e2e: .venv/.dev
	tests/e2e/install.sh
	tests/e2e/postgres.sh
	$(BIN)/pytest -q tests/e2e

soak: .venv/.dev
	HANDOFF_TEST_SOAK=1 $(BIN)/pytest -q -s tests/test_model.py tests/e2e/test_crashes.py

bench: .venv/.dev
	bench/install.sh
	$(BIN)/python -m bench $(ARGS)

# After changing a dependency in pyproject.toml. A test fails until this has run.
pins: .venv/.run
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--group dev -c requirements.txt -o requirements-dev.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"Handoff needs Python 3.11 or newer. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.run: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

.venv/.dev: .venv/.run requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt

.PHONY: demo setup test lint bench local-model-run

demo: .venv/.installed  ## Run the demo and open the dashboard
	$(BIN)/recallboard demo

setup: .venv/.installed-for-tests  ## Install, with what the tests need

test: setup
	$(BIN)/pytest -n 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup .tools/inspect/bin/inspect  ## The speed ratios of docs/reference/performance.md
	$(BIN)/python -m tests.perf

local-model-run: .venv/.installed  ## Real cases, with a real local model as reader and judge
	$(BIN)/python scripts/local_model.py $(BIN)/recallboard run locomo --sample 40 --top-k 5 \
		--reader smollm2 --judge smollm2 --price smollm2=0,0 --set reader.max_tokens=48 \
		--concurrency 1 --timeout 600

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Recallboard needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/.installed-for-tests: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --no-compile -e '.[dev,dask,mem0,agent-memory,langmem,mempalace]'
	@touch $@ .venv/.installed

.tools/inspect/bin/inspect:
	$(PYTHON) -m venv .tools/inspect
	.tools/inspect/bin/python -m pip install inspect-ai==0.3.298 openai

include $(wildcard make/*.mk)

PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test thorough lint protos bench

demo: .venv/ready
	@$(BIN)/python examples/demo.py

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not slow'

thorough: .venv/ready
	$(BIN)/pytest --numprocesses auto --dist worksteal --thorough

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

protos: .venv/ready
	$(BIN)/python protos/generate.py

# `make bench CHART=docs/speed.svg` also redraws the chart.
bench: .venv/ready
	@benchmarks/install-peers
	@$(BIN)/python -m benchmarks.speed $(if $(CHART),--chart $(CHART))
	@echo
	@$(BIN)/python -m benchmarks.overload
	@echo
	@$(BIN)/python -m benchmarks.disk
	@echo
	@$(BIN)/python -m benchmarks.models
	@echo
	@$(BIN)/python -m benchmarks.sandbox

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

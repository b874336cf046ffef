# Needs only make and Python 3.11 to 3.14: uv is installed into .tools.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked

.PHONY: install demo test test-all test-slurm lint wheel bench clean

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.9"

install: $(UV)
	$(UV) sync --locked --inexact --no-dev
	.venv/bin/python -m compileall -q bayesgen bayesgen_cli kernels

demo: install
	.venv/bin/bayesgen demo demo

test: $(UV)
	$(RUN) pytest -n auto -m "not slow"

test-all: $(UV)
	$(RUN) pytest -n auto

test-slurm: $(UV)
	$(RUN) --with snakemake --with snakemake-executor-plugin-slurm pytest tests/slurm

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

wheel: $(UV)
	$(UV) build --wheel

bench: install
	$(RUN) python -m benchmarks $(ONLY)

clean:
	rm -rf .tools .venv demo dist

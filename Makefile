PYTHON ?= python3
VENV ?= .venv

.PHONY: run demo test test-slow test-gpu test-oldest lint

# Overrides go in ARGS, as in: make run ARGS="graph=exponential method=auto"
run: $(VENV)/.installed
	$(VENV)/bin/dminimax train procs=4 $(ARGS)

demo: $(VENV)/.installed
	$(VENV)/bin/python examples/kill_nodes.py $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 --dist loadfile -m slow -rs $(ARGS)

# With no GPU every test would skip, and so pass.
test-gpu: $(VENV)/.installed-dev
	@$(VENV)/bin/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU')"
	$(VENV)/bin/pytest -n 4 -m cuda -rs $(ARGS)
	$(VENV)/bin/python -m benchmarks.on_gpu

# In a venv of its own, with every dependency at the lower bound that pyproject.toml declares.
test-oldest:
	mkdir -p .venv-oldest
	grep -Eo '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/bounds.txt
	PIP_CONSTRAINT=$(CURDIR)/.venv-oldest/bounds.txt $(MAKE) test VENV=.venv-oldest

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -e ".[dev,inception,sweeps,transformers,timm,peft,onnx,datasets,privacy]"
	touch $@ $(VENV)/.installed

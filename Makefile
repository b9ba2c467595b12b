# `make train` and `make test` need only Python 3.11 or later, and make. Each builds .venv on first use.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --ignore tests/multinode --ignore tests/gpu/test_learners.py

.PHONY: install train test test-slow test-cluster test-gpu lint docs benchmark results constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

# The benchmarks ask for this one when they first need BenchMARL.
.venv-benchmarl/.installed: benchmarks/peers/benchmarl-requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-benchmarl
	.venv-benchmarl/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

train: install
	$(BIN)/python src/main.py env=sumo algo=ppo

test: install
	$(PYTEST) --dist worksteal -m "not slow"

test-slow: install
	$(PYTEST) --dist loadgroup -m slow

# Two Ray nodes and a two-node SLURM, in a network namespace for each of three workers.
# Needs root, and the packages that docs/clusters.md names.
test-cluster: install
	tests/bin/loopback-only $(BIN)/python -m pytest -q --dist loadfile \
		--tx "3*popen//python=tests/bin/loopback-only $(BIN)/python" tests/multinode tests/gpu/test_learners.py

# Fails without a GPU. It installs nothing, so that it also runs where there is no network: see docs/clusters.md.
test-gpu:
	CONVOY_TEST_GPU=real PYTHONPATH="$(CURDIR)/src:$(CURDIR)/envs$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m pytest -q tests/gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# The manual as a site, in build/site. A broken link fails it.
docs: install
	$(BIN)/mkdocs build --strict

benchmark: install
	$(BIN)/python benchmarks/speed.py

# Every algorithm on the suite of docs/benchmarks.md, and the report on them.
results: install
	$(BIN)/python benchmarks/results.py outputs/results

# Records the versions in .venv as the tested ones. A build's label, such as torch's +cpu, is left to the machine.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

# `make train` and `make test` need only Python 3.11 or later, and make. Each builds .venv on first use.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --ignore tests/multinode --ignore tests/gpu/test_learners.py

.PHONY: install train test test-slow test-cluster test-gpu lint docs benchmark results reproduce constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

# The benchmarks ask for one of these when they first need a peer, such as BenchMARL.
# EPyMARL's Sacred needs an older setuptools and wrapt than ours.
.venv-%/.installed: benchmarks/peers/%-requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-$*
	grep -Ev '^(setuptools|wrapt)==' constraints.txt > .venv-$*/constraints.txt
	.venv-$*/bin/python -m pip install --quiet --constraint .venv-$*/constraints.txt --requirement $<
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

# The published results, as sweeps that go on where they stopped, and the report on them: see docs/reproduce.md.
MAPS = Foraging-8x8-2p-2f-coop-v3 Foraging-2s-8x8-2p-2f-coop-v3 Foraging-10x10-3p-3f-v3 Foraging-2s-10x10-3p-3f-v3 \
	Foraging-15x15-3p-5f-v3 Foraging-15x15-4p-3f-v3 rware-tiny-4ag-v2
ALGOS = mappo qmix
SEEDS = 0 1 2
SETTINGS = epymarl tuned
RUNS = outputs/reproduce
OVERRIDES =

comma := ,
spaced = $(strip $(subst $(comma), ,$1))
listed = $(subst $() ,$(comma),$(call spaced,$1))
warehouses = $(filter rware%,$(call spaced,$(MAPS)))
fields = $(filter-out rware%,$(call spaced,$(MAPS)))
unknown = $(filter-out epymarl tuned,$(call spaced,$(SETTINGS)))
# $(call sweep,SETTINGS,ENV,MAPS,ALGOS,OVERRIDES). A job that fails keeps nothing else from running, but a signal does.
sweep = $(if $(and $(filter $1,$(call spaced,$(SETTINGS))),$3,$4),$(BIN)/python src/main.py -m env=$2 $5 \
	env.id=$(call listed,$3) algo=$(call listed,$4) seed=$(call listed,$(SEEDS)) "hydra.sweep.dir='$(RUNS)/$1-$2'" \
	$(OVERRIDES) || status=$$?; test $$status -lt 128 || exit $$status;)

reproduce: install
	$(if $(unknown),$(error SETTINGS takes epymarl and tuned$(comma) but not $(unknown)))
	@status=0; \
	$(call sweep,epymarl,foraging,$(fields),$(ALGOS),experiment=epymarl) \
	$(call sweep,tuned,foraging,$(fields),$(ALGOS),env.food_levels=paper) \
	$(call sweep,tuned,warehouse,$(warehouses),$(filter-out qmix,$(call spaced,$(ALGOS)))) \
	$(BIN)/python src/main.py mode=report "runs='$(RUNS)'" report.scores=shipped://scores && exit $$status

# Records the versions in .venv as the tested ones. A build's label, such as torch's +cpu, is left to the machine.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

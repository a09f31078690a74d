# Each target is a thin call to `storyqa`, which decides what is stale.
# DATA=folder  WORK=folder  RUN=name  CONFIG="preset file.toml"  SET="section.key=value ..."

PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
STUDY ?= tables
DEMO ?= demo

BIN := $(VENV)/bin
STORYQA := $(BIN)/storyqa
INSTALLED := $(VENV)/.installed
INSTALLED_FOR_TESTS := $(VENV)/.installed-dev

# Values reach the shell quoted, and unexpanded by Make.
unexport DATA WORK CONFIG SET RUN RUNS REFERENCE FROM BY QUESTION FRAMES AGAINST
quote = '$(subst ','\'',$(1))'
one = $(if $(value $(2)),$(1) $(call quote,$(value $(2))))
each = $(foreach word,$(value $(2)),$(1) $(call quote,$(word)))

COMMON = $(call one,--work,WORK) $(call each,--config,CONFIG) $(call each,--set,SET) $(ARGS)
ON_DATA = $(COMMON) $(call one,--data,DATA)
ON_RUN = $(COMMON) $(call one,--run,RUN)
RESTARTING = $(if $(filter-out 0 no false,$(RESTART)),--restart)
TABLE = $(call one,--split,SPLIT) $(call one,--format,FORMAT)
REPLACING = $(if $(filter-out 0 no false,$(REPLACE)),--replace)
CONTROLLED = $(if $(filter-out 0 no false,$(CONTROLS)),--controls)
# NPROC=4 starts four processes. TORCHRUN holds further flags, such as those for several machines.
# Without the "--" below, torchrun takes our --run for its own --run-path.
DISTRIBUTED = $(BIN)/torchrun --nproc-per-node $(or $(NPROC),gpu) $(or $(TORCHRUN),--standalone)
LAUNCH = $(if $(NPROC)$(TORCHRUN),$(DISTRIBUTED) -m -- storyqa.pipeline,$(STORYQA))

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help install demo audit inspect features index tokens speech detections cast boxes status \
	train val-eval test-eval ablate compare runs report test check bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z].*## / {printf "  %-42s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Create .venv and install storyqa in it

demo: $(INSTALLED) ## Generate a sample drama, train on it, and write a report
	@$(STORYQA) sample $(DEMO)/data
	@$(STORYQA) features --work $(DEMO)/work --data $(DEMO)/data --config examples/demo.toml
	@$(STORYQA) train --work $(DEMO)/work $(RESTARTING)
	@$(STORYQA) eval --work $(DEMO)/work --split test
	@$(STORYQA) report --work $(DEMO)/work --split test

audit: $(INSTALLED) ## Check DATA before any compute is spent
	@$(STORYQA) audit $(ON_DATA)

inspect: $(INSTALLED) ## Show QUESTION (or all) as a model will get it
	@$(STORYQA) inspect $(ON_DATA) $(call one,--question,QUESTION) $(call one,--frames,FRAMES)

features: $(INSTALLED) ## Bring the shards up to date with DATA
	@$(STORYQA) features $(ON_DATA) $(REPLACING)

index tokens speech detections cast boxes: $(INSTALLED) ## Run one stage of features
	@$(STORYQA) features --stage $@ $(ON_DATA)

status: $(INSTALLED) ## Say what is stale and why, and list the feature sets
	@$(STORYQA) status $(ON_DATA)

train: $(INSTALLED) ## Train or resume RUN (RESTART=1 discards it; FROM=run starts from another)
	@$(LAUNCH) train --update-features $(ON_RUN) $(call one,--data,DATA) $(call one,--from,FROM) $(RESTARTING)

val-eval test-eval: $(INSTALLED) ## Score RUN's best checkpoint (CONTROLS=1 adds controls)
	@$(LAUNCH) eval --split $(@:-eval=) $(ON_RUN) $(call one,--data,DATA) $(call one,--by,BY) $(CONTROLLED)

ablate: $(INSTALLED) ## Run STUDY (tables, streams, story or a file) under SEEDS
	@$(LAUNCH) ablate $(call quote,$(STUDY)) $(call each,--seed,SEEDS) $(ON_DATA) $(TABLE) $(RESTARTING)

compare: $(INSTALLED) ## Tabulate RUNS against REFERENCE, in FORMAT
	@$(STORYQA) compare $(call each,,RUNS) $(call one,--reference,REFERENCE) $(COMMON) $(TABLE) $(call one,--by,BY)

runs: $(INSTALLED) ## List the runs, with their state, score and size
	@$(STORYQA) runs $(COMMON)

report: $(INSTALLED) ## Write RUN's HTML report on SPLIT (AGAINST=run sets another beside it)
	@$(STORYQA) report $(ON_RUN) $(call one,--split,SPLIT) $(call one,--against,AGAINST)

test: $(INSTALLED_FOR_TESTS) ## Run the tests
	$(BIN)/pytest $(ARGS)

check: $(INSTALLED_FOR_TESTS) .typecheck/storyqa ## Run ruff and strict mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED) ## Time storyqa beside plain PyTorch (BENCH names the parts)
	@$(BIN)/python -m benchmarks $(BENCH) $(call each,--set,SET) $(ARGS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(INSTALLED_FOR_TESTS): $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

# mypy finds a package by its folder's name, so it is shown the installed layout.
.typecheck/storyqa:
	mkdir -p $@
	for part in features model pipeline; do ln -s ../../$$part $@/$$part; done

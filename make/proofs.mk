# Tests that need large downloads, outside programs or many minutes. docs/reasons/proofs.md describes the main ones.

.PHONY: chaos test-install test-local prove-coding prove-julia check-deploy prove-gate prove-train prove-rl compare-optimizers test-cookbook
.PHONY: prove-specialize test-evolve-team test-sdk test-harnesses test-traces test-agents test-ollama

chaos: setup
	$(BIN)/pytest -m slow -s tests/team/test_chaos.py tests/team/test_fuzzing.py $(PYTEST_ARGS)

test-install: setup
	$(BIN)/pytest -m '' tests/test_install.py

# Downloads the default local model once.
test-local: $(INSTALLED)
	$(BIN)/pytest -m slow tests/core/models/test_local.py tests/core/models/test_real_formats.py

OLLAMA_ENV ?= $(CACHE)/machine-proofs/ollama

# Downloads the default local model once.
test-ollama: $(INSTALLED)
	command -v ollama || test -x $(OLLAMA_ENV)/bin/ollama || micromamba create -y -p $(OLLAMA_ENV) -c conda-forge 'ollama=*=cpu*'
	PATH="$$PATH:$(OLLAMA_ENV)/bin" $(BIN)/pytest -m slow tests/core/models/test_ollama.py $(PYTEST_ARGS)

JULIA_ENV ?= $(CACHE)/machine-proofs/julia

# Needs MACHINE_TEST_DATA, for HumanEval.
prove-coding: setup
	$(BIN)/pytest -m slow -s tests/team/test_coding.py tests/core/sandbox/test_case_check.py \
		tests/machines/test_dev.py tests/machines/test_assistant.py

prove-julia: setup
	command -v julia || test -x $(JULIA_ENV)/bin/julia || micromamba create -y -p $(JULIA_ENV) -c conda-forge julia
	PATH="$$PATH:$(JULIA_ENV)/bin" $(BIN)/pytest -m slow tests/machines/test_julia.py $(PYTEST_ARGS)

# Needs Docker Compose, though no engine.
check-deploy: setup
	$(BIN)/pytest -m '' tests/team/test_deploy.py

# Needs MACHINE_TEST_DATA, for the recorded GSM8K solutions.
prove-gate: setup
	$(BIN)/pytest -m slow tests/api/test_versions.py tests/team/test_shipping.py $(PYTEST_ARGS)

prove-train: LESSON := format
prove-rl: LESSON := rubric
prove-train prove-rl: setup
	skyrl=$$(scripts/install-skyrl) && MACHINE_TEST_SKYRL=$$skyrl \
		$(BIN)/pytest -m slow -s tests/api/improve/train/test_real_weights.py -k $(LESSON) $(PYTEST_ARGS)

# Downloads two local models once.
compare-optimizers: $(INSTALLED)
	$(BIN)/pytest -m slow -s tests/api/improve/test_strategies.py $(PYTEST_ARGS)

# The cookbook brings PyTorch, so it gets an environment of its own.
COOKBOOK := $(CACHE)/machine/cookbook

test-cookbook: $(INSTALLED)
	test -x $(COOKBOOK)/bin/pip || $(PYTHON) -m venv $(COOKBOOK)
	$(COOKBOOK)/bin/pip install --quiet torch==2.13.0
	$(BIN)/uv pip install --quiet --python $(COOKBOOK)/bin/python --constraint constraints.txt --editable '.[cookbook]' pytest pytest-timeout
	$(COOKBOOK)/bin/python -m pytest -q -m slow tests/api/improve/train/test_cookbook.py

# On a team, from the wheel, and with the local model, which it downloads once.
prove-specialize: setup
	$(BIN)/pytest -m slow tests/api/improve/test_specialize.py tests/team/test_specializing.py tests/api/improve/train/test_train_child.py

test-evolve-team: setup
	$(BIN)/pytest -m slow tests/api/improve/evolve

# The examples of docs/reference/sdk.md against a team server and its workers.
test-sdk: $(INSTALLED)
	@scripts/system-programs redis postgresql bubblewrap
	$(BIN)/pytest -m slow tests/api/test_sdk.py

OUTSIDE ?= $(CACHE)/machine-tests

test-harnesses: $(INSTALLED)
	@scripts/system-programs bubblewrap tmux
	scripts/outside-programs $(OUTSIDE) agents
	PATH="$(OUTSIDE)/node/bin:$(OUTSIDE)/agents/node_modules/.bin:$$PATH" $(BIN)/pytest -m slow tests/core/agents

# The frameworks run in an environment of their own, which lacks this project. Downloads the default local model once.
test-agents: setup
	scripts/outside-programs $(OUTSIDE) agents
	scripts/outside-programs $(OUTSIDE) frameworks
	PATH="$(OUTSIDE)/node/bin:$$PATH" MACHINE_TEST_OUTSIDE=$(OUTSIDE) $(BIN)/pytest -m slow -s tests/api/agents \
		--ignore=tests/api/agents/inspect_tasks/test_inspect_evals.py $(PYTEST_ARGS)

test-traces: $(INSTALLED)
	scripts/outside-programs $(OUTSIDE) readers
	MACHINE_TEST_READERS=$(OUTSIDE)/readers/bin/python $(BIN)/pytest -m slow tests/core/traces

.PHONY: prove-environments
# Needs MACHINE_TEST_COOKBOOK and MACHINE_TEST_TERMINAL, which test_real_environments.py explains.
prove-environments: setup
	scripts/outside-programs $(OUTSIDE) agents
	scripts/outside-programs $(OUTSIDE) frameworks
	PATH="$(OUTSIDE)/node/bin:$$PATH" MACHINE_TEST_OUTSIDE=$(OUTSIDE) \
		$(BIN)/pytest -m slow -s tests/team/test_real_environments.py tests/team/test_containers.py $(PYTEST_ARGS)

.PHONY: prove-inspect
# Needs root, to start a Docker engine of its own.
prove-inspect: setup
	scripts/outside-programs $(OUTSIDE) evals
	scripts/install-docker $(OUTSIDE)/docker
	MACHINE_TEST_OUTSIDE=$(OUTSIDE) $(BIN)/pytest -m slow tests/api/agents/inspect_tasks/test_inspect_evals.py $(PYTEST_ARGS)

.PHONY: prove-batches
prove-batches: setup
	$(BIN)/pytest -m '' -s tests/team/test_batch_crashes.py $(PYTEST_ARGS)

.PHONY: prove-labels
# Needs MACHINE_TEST_DATA, for EVOUNA.
prove-labels: $(INSTALLED)
	$(BIN)/pytest -m slow -s tests/core/stats/test_correction.py tests/api/test_labels.py $(PYTEST_ARGS)

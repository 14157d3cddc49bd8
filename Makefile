PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)
DEMO := suite wordmath --harness local --limit 12 --trials 4

# Tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

QUICK := tests/core tests/workers/test_store.py tests/api/test_operations.py tests/api/test_session.py tests/api/test_suite.py \
	--ignore=tests/core/sandbox --ignore=tests/core/grading/test_hidden_tests.py --ignore=tests/core/models/test_local.py

.PHONY: setup test-quick test test-thorough lint demo demo-team

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

# Inspect holds several libraries to older versions than ours are tested with, so it gets an environment of its own.
INSPECT := .venv/inspect
$(INSPECT)/installed: constraints-inspect.txt | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(INSPECT)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(INSPECT) --constraint $< inspect-ai openai anthropic
	touch $@

setup: $(INSTALLED) $(INSPECT)/installed
	@scripts/system-programs redis postgresql pgbouncer bubblewrap node ip chromium podman runc slirp4netns mmdebstrap cargo
	@scripts/base-image

# This runs the core, the store and one pass through each way in.
test-quick: setup
	$(BIN)/pytest -q -n 3 --dist worksteal $(QUICK) $(PYTEST_ARGS)

test: setup
	$(BIN)/pytest -q -n 3 --dist worksteal $(PYTEST_ARGS)

test-thorough: setup
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'thorough and not slow' $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(INSTALLED)
	$(BIN)/machine $(DEMO)

demo-team: $(INSTALLED)
	@scripts/system-programs redis
	@PATH="$(BIN):$$PATH" scripts/with-machine-up machine $(DEMO)

include make/benchmarks.mk make/histories.mk make/proofs.mk

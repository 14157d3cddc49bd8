JULIA_ENV ?= $(CACHE)/machine-proofs/julia

.PHONY: prove-coding prove-julia check-deploy

# Needs MACHINE_TEST_DATA, for HumanEval.
prove-coding: setup
	$(BIN)/pytest -m slow -s tests/team/test_coding.py

prove-julia: setup
	command -v julia || test -x $(JULIA_ENV)/bin/julia || micromamba create -y -p $(JULIA_ENV) -c conda-forge julia
	PATH="$$PATH:$(JULIA_ENV)/bin" $(BIN)/pytest -m slow tests/machines/test_julia.py $(PYTEST_ARGS)

# Needs Docker Compose, though no engine.
check-deploy: setup
	$(BIN)/pytest -m '' tests/team/test_deploy.py

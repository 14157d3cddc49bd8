.PHONY: prove-gate

# Needs MACHINE_TEST_DATA, for the recorded GSM8K solutions.
prove-gate: setup
	$(BIN)/pytest -m slow tests/api/test_versions.py $(PYTEST_ARGS)

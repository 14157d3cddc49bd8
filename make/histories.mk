# Cases from the histories of real projects. docs/reasons/proofs.md says what this shows.

.PHONY: prove-histories

# Needs podman, MACHINE_TEST_IMAGE and MACHINE_TEST_HISTORIES: its test file says what they are.
prove-histories: setup
	$(BIN)/pytest -m slow -s tests/team/test_real_histories.py $(PYTEST_ARGS)

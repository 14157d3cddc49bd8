# Cases from the histories of real projects. docs/reasons/proofs.md says what this shows.

.PHONY: prove-histories

# Needs MACHINE_TEST_HISTORIES, which test_real_histories.py explains.
prove-histories: setup
	$(BIN)/pytest -m slow -s tests/team/test_real_histories.py $(PYTEST_ARGS)

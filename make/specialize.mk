.PHONY: prove-specialize

# On a team, from the wheel, and with the local model, which it downloads once.
prove-specialize: setup
	$(BIN)/pytest -m slow tests/api/test_specialize.py tests/team/test_specializing.py tests/training/test_specialized.py

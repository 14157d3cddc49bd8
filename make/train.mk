.PHONY: prove-train test-cookbook

prove-train: setup
	skyrl=$$(scripts/install-skyrl) && MACHINE_TEST_SKYRL=$$skyrl $(BIN)/pytest -m slow -s tests/training/test_real_weights.py

# The cookbook brings PyTorch, so it gets an environment of its own.
COOKBOOK := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/machine/cookbook

test-cookbook: $(INSTALLED)
	test -x $(COOKBOOK)/bin/pip || $(PYTHON) -m venv $(COOKBOOK)
	$(COOKBOOK)/bin/pip install --quiet torch==2.13.0
	$(BIN)/uv pip install --quiet --python $(COOKBOOK)/bin/python --constraint constraints.txt --editable '.[cookbook]' pytest pytest-timeout
	$(COOKBOOK)/bin/python -m pytest -q -m slow tests/training/test_cookbook.py

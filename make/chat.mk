.PHONY: test-sdk

# The examples of docs/sdk.md against a team server and its workers.
test-sdk: $(INSTALLED)
	@scripts/system-programs redis postgresql bubblewrap
	$(BIN)/pytest -m slow tests/api/test_sdk.py

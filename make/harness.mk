OUTSIDE ?= $(CACHE)/machine-tests

.PHONY: test-harnesses test-traces

test-harnesses: $(INSTALLED)
	@scripts/system-programs bubblewrap tmux
	scripts/outside-programs $(OUTSIDE) agents
	PATH="$(OUTSIDE)/node/bin:$(OUTSIDE)/agents/node_modules/.bin:$$PATH" $(BIN)/pytest -m slow tests/harnesses

test-traces: $(INSTALLED)
	scripts/outside-programs $(OUTSIDE) readers
	MACHINE_TEST_READERS=$(OUTSIDE)/readers/bin/python $(BIN)/pytest -m slow tests/traces

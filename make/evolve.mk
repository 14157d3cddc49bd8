.PHONY: evolve-local test-evolve-team

evolve-local: $(INSTALLED)
	@scripts/system-programs redis bubblewrap
	@PATH="$(BIN):$$PATH" benchmarks/evolve_local/run

test-evolve-team: setup
	$(BIN)/pytest -m slow tests/evolve

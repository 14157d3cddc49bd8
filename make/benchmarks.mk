# Measurements. Those of speed need a quiet computer.

.PHONY: bench benchmark-dashboard benchmark-sharing simulate-gate simulate-stopping benchmark-savings evolve-local

PEERS := $(CACHE)/machine-proofs/peers

$(PEERS)/inspect/ready: PACKAGES := inspect-ai==0.3.298 openai
$(PEERS)/pydantic-evals/ready: PACKAGES := 'pydantic-evals==2.82.*' 'pydantic-ai-slim[openai]==2.82.*'
$(PEERS)/%/ready: | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python $(PACKAGES)
	touch $@

# BENCH_ARGS may name parts, and give --repeats N. `--help` lists the parts.
bench: setup $(PEERS)/inspect/ready $(PEERS)/pydantic-evals/ready
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(BENCH_ARGS)

benchmark-dashboard: setup
	$(BIN)/python -m benchmarks.dashboard_pages
	$(BIN)/python -m benchmarks.dashboard_pages --postgresql

benchmark-sharing: setup
	$(BIN)/python -m benchmarks.shared_limit

simulate-gate: $(INSTALLED)
	$(BIN)/python benchmarks/gate_simulation.py

simulate-stopping: $(INSTALLED)
	$(BIN)/python -m benchmarks.stopping_simulation

# Needs MACHINE_TEST_DATA, for the recorded MMLU-Pro replies.
benchmark-savings: $(INSTALLED)
	$(BIN)/python -m benchmarks.savings

# TAU_BENCH names historical_trajectories/gpt-4o-airline.json of sierra-research/tau-bench.
.PHONY: explain-tau-bench
explain-tau-bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.tau_causes $(or $(TAU_BENCH),$(error Give TAU_BENCH=FILE))

evolve-local: $(INSTALLED)
	@scripts/system-programs redis bubblewrap
	@PATH="$(BIN):$$PATH" benchmarks/evolve_local/run

.PHONY: benchmark-agent
benchmark-agent: $(INSTALLED)
	$(BIN)/python -m benchmarks.function_agent

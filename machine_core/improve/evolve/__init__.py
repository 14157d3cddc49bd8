"""`evolve` searches over a machine's agent loop."""

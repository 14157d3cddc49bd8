"""How fast a large suite runs, beside Inspect and pydantic-evals. `make bench` runs it."""

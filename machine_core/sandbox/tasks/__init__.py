"""A Harbor task or a SWE-bench instance is run and graded as its own harness would do it."""

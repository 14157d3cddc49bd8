"""Searching over a machine's agent loop."""

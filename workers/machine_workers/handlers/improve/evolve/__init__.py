"""The steps of a search over a machine's loop."""

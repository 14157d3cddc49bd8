"""`optimize` has a model rewrite the instructions."""

"""This package grades one run."""

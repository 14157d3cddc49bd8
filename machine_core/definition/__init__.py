"""This package says what a machine is, and reads one from a folder."""

"""This package reads and writes a person's working tree."""

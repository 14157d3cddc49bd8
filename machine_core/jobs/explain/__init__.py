"""This package says why runs fail, with a model or without one."""

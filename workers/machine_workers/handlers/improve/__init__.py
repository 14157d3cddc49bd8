"""The tasks of `machine_core.improve`."""

"""The tasks of `machine_core.jobs`."""

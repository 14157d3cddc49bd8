"""These modules store snapshots, case sets, and which version is live."""

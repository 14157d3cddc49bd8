"""Snapshots, case sets, and which version is live."""

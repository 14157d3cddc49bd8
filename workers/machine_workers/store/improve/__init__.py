"""Candidates, checkpoints, and the archive of loops."""

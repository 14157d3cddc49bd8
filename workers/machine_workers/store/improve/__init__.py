"""These modules store candidates, checkpoints, and the archive of loops."""

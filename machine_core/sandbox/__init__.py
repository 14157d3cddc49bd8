"""A sandbox holds a run's files, and runs its commands."""

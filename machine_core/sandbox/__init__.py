"""Where a run's files live, and its commands run."""

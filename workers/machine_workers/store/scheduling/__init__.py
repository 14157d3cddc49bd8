"""These modules store jobs and tasks, and decide who runs what, and when."""

"""Jobs and tasks: who runs what, and when."""

"""Setting a candidate against the live version."""

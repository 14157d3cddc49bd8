"""The gate sets a candidate against the live version."""

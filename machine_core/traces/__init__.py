"""Runs are exported in the formats that other tools read."""

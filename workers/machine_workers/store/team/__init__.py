"""This package stores members, their rate limits, and the events that they watch."""

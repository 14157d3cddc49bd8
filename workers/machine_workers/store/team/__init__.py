"""Members, their rate limits, and the events that they watch."""

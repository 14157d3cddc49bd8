"""These modules work out what many graded runs add up to."""

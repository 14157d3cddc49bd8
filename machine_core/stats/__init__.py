"""What many graded runs add up to."""

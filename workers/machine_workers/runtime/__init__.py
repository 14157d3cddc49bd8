"""This package takes tasks and gives handlers their means: workers, the dispatcher, metering and rate limits."""

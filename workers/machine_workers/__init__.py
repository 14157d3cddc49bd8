"""Durable execution: the store, the dispatcher, and the workers that run jobs."""

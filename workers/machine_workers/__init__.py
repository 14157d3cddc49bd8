"""This package makes execution durable: it holds the store, the dispatcher, and the workers that run jobs."""

"""Calling models: routing, prices, the metered path and the providers."""

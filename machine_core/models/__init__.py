"""This package calls models: it holds routing, prices, the metered path and the providers."""

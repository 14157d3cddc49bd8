"""The steps of training."""

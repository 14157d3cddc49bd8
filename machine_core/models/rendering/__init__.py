"""A conversation as one model's tokens, for sampling and for training."""

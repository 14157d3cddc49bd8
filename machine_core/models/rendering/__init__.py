"""This package renders a conversation as one model's tokens, for sampling and for training."""

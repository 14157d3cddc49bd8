"""Tinker's own SDK: what its OpenAI-compatible endpoint cannot do."""

CHECKPOINT_PREFIX = "tinker://"

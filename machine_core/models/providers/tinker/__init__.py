"""Tinker, and its own SDK for what its OpenAI-compatible endpoint cannot do."""

import os

CHECKPOINT_PREFIX = "tinker://"


def own_service() -> str | None:
    """A compatible server that stands for the whole service, of which the chat route is a part."""
    return os.environ.get("TINKER_BASE_URL", "").rstrip("/") or None

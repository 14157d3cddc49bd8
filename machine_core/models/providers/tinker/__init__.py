"""Tinker is called at its OpenAI-compatible endpoint, and through its own SDK for what that cannot do."""

import os

CHECKPOINT_PREFIX = "tinker://"


def own_service() -> str | None:
    """Name a compatible server that stands for the whole service, of which the chat route is a part."""
    return os.environ.get("TINKER_BASE_URL", "").rstrip("/") or None

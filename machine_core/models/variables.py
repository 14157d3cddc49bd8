"""Providers' keys and addresses in the environment."""

import os

# These stand there while an agent's module is imported, and other threads must not take them for real.
UNSET_KEY = "unset-outside-the-agent"
UNSET_URL = "http://127.0.0.1:0/unset-outside-the-agent"


def variable(name: str | None) -> str | None:
    value = os.environ.get(name or "", "").strip()
    return None if value in ("", UNSET_KEY, UNSET_URL) else value

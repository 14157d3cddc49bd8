"""Ids short enough to type."""

import secrets


def new_id() -> str:
    return secrets.token_hex(8)

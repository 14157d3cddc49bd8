"""Ids short enough to type."""

import secrets
from typing import Annotated

from pydantic import Field

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


def new_id() -> str:
    return secrets.token_hex(8)

"""Everything that is stored or sent is a record, and many have an id that is short enough to type."""

import secrets
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Record(BaseModel):
    """A record is immutable, and tolerates unknown fields, so that a client can read what a later server sends."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


def new_id() -> str:
    return secrets.token_hex(8)

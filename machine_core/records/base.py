"""The base of everything that is stored or sent."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, and tolerant of unknown fields, so that a client can read what a later server sends."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

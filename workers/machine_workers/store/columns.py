"""Column types that behave the same on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import BigInteger, Integer, Text, TypeDecorator
from sqlalchemy.engine import Dialect

from machine_core.text import well_formed

Serial = BigInteger().with_variant(Integer, "sqlite")


class AnyText(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, and neither database takes half a surrogate pair."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else well_formed(value).replace("\0", "\ufffd")

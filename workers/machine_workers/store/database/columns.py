"""These column types, and one comparison, behave the same on SQLite and PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, JSON, BigInteger, ColumnElement, Integer, Text, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from machine_core.records.text import well_formed

Serial = BigInteger().with_variant(Integer, "sqlite")


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and neither database takes half a surrogate pair."""
    return text if text.isascii() and "\0" not in text else well_formed(text).replace("\0", "\ufffd")


class AnyText(TypeDecorator[str]):
    """This is text from outside."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: object) -> str | None:
        return None if value is None else storable(value)


def one_of(column: ColumnElement[Any], parameter: str, given: Sequence[Any] | None = None) -> ColumnElement[bool]:
    """This is IN for a frequent statement. Its text is the same for any number of values, so it is planned once."""
    values = ARRAY(column.type).with_variant(JSON(), "sqlite")
    return _OneOf(column, bindparam(parameter, given, values, required=given is None)).as_comparison(1, 2)


class _OneOf(FunctionElement[bool]):
    inherit_cache = True


@compiles(_OneOf)
def _write_one_of(element: _OneOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY({values})"

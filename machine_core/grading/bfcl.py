"""These rules accept the arguments that the checker of the Berkeley Function Calling Leaderboard does, for Python.

Each argument has a list of allowed values, in which an empty text means that it may be left out.
"""

from collections.abc import Callable, Mapping
from typing import Any

from machine_core.models.schemas import Schema

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_LOOSELY = str.maketrans("'", '"', " ,./-_*^")
_LEFT_OUT = ""


def wrong_argument(given: Mapping[str, Any], allowed: Mapping[str, list[Any]], schema: Schema) -> str | None:
    """Name the first argument that is missing, unwanted or wrong."""
    declared = schema.get("properties", {})

    def is_right(name: str) -> bool:
        return name in declared and _is_allowed(given[name], allowed[name], declared[name])

    missing = (name for name in schema.get("required", ()) if name not in given)
    return next(missing, _wrong_member(given, allowed, is_right))


def _wrong_member(given: Mapping[str, Any], allowed: Mapping[str, Any], is_right: Callable[[str], bool]) -> str | None:
    wrong = (name for name in given if name not in allowed or not is_right(name))
    missing = (name for name in allowed if name not in given and _LEFT_OUT not in _listed(allowed[name]))
    return next(wrong, next(missing, None))


def _is_allowed(value: Any, allowed: list[Any], schema: Schema) -> bool:
    kind, item_kind = _kind(schema), _kind(schema.get("items", {}))
    if kind is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if not _has_type(value, kind, allowed):
        return False
    if type(value) is kind is list and item_kind and not any(_has_items(value, item_kind, one) for one in allowed):
        return False
    if _usual_type(allowed) not in (None, kind):  # Such an answer may name a variable, so it is compared as it is.
        return value in allowed
    if kind is dict:
        return any(_is_like(value, one) for one in allowed)
    if kind is list and item_kind is dict:
        return any(len(value) == len(one) and all(map(_is_like, value, one)) for one in map(_listed, allowed))
    if kind is list:
        return [*map(_loose, value)] in ([*map(_loose, _listed(one))] for one in allowed)
    return _loose(value) in map(_loose, allowed)


def _kind(schema: Schema) -> type | None:
    return _KINDS.get(str(schema.get("type")))


def _usual_type(allowed: list[Any]) -> type | None:
    return next((type(one) for one in allowed if one != _LEFT_OUT), None)


def _has_type(value: Any, kind: type | None, allowed: list[Any]) -> bool:
    return type(value) in (kind, _usual_type(allowed))


def _has_items(items: list[Any], kind: type, allowed: Any) -> bool:
    return not isinstance(allowed, list) or all(_has_type(item, kind, allowed) for item in items)


def _is_like(value: Any, allowed: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(allowed, dict)):
        return False
    return _wrong_member(value, allowed, lambda key: _loose(value[key]) in map(_loose, _listed(allowed[key]))) is None


def _listed(allowed: Any) -> list[Any]:
    return [*allowed] if isinstance(allowed, list | str) else [allowed]


def _loose(value: Any) -> Any:
    return value.translate(_LOOSELY).lower() if isinstance(value, str) else value

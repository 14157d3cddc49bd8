"""Services hold a reply to only some JSON Schemas, and each wants them written in its own way."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")


def output_format(schema: Schema) -> dict[str, Any]:
    """Give it in OpenAI's form. Strict mode takes only objects that require all properties and allow no others."""
    strict = _closed(schema, schema)
    is_strict = strict.get("type") == "object" and not any(map(_is_loose, _nodes(strict)))
    return {"name": "output", "schema": strict if is_strict else schema, "strict": is_strict}


def has_free_keys(schema: Schema) -> bool:
    """Tell whether the model must make up the keys of some object, as in a `dict[str, int]`."""

    def is_free(node: Schema) -> bool:
        others = node.get("additionalProperties")
        is_bare = _is_object(node) and "properties" not in node and others is not False
        return is_bare or (isinstance(others, dict) and bool(others)) or "patternProperties" in node

    return any(map(is_free, _nodes(schema)))


def _closed(node: Schema, root: Schema, inlined: tuple[str, ...] = ()) -> Schema:
    """Strict mode allows nothing beside a `$ref`, so the definition takes its place, unless that would never end."""
    if isinstance(ref := node.get("$ref"), str) and len(node) > 1 and (target := _definition(root, ref)):
        if ref in inlined:
            return {"$ref": ref}
        return _closed(target | {name: one for name, one in node.items() if name != "$ref"}, root, (*inlined, ref))
    node = with_each_child(node, lambda child: _closed(child, root, inlined))
    return {**node, "additionalProperties": node.get("additionalProperties", False)} if "properties" in node else node


def _definition(root: Schema, ref: str) -> Schema | None:
    found: Any = root
    for step in ref.split("/")[1:]:
        found = found.get(step) if isinstance(found, dict) else None
    return found if ref.startswith("#") and isinstance(found, dict) else None


def _is_loose(node: Schema) -> bool:
    is_open = _is_object(node) and node.get("additionalProperties") is not False
    has_optional = set(node.get("required", ())) != set(node.get("properties", ()))
    return is_open or has_optional or bool(node.keys() & {"oneOf", "allOf"}) or ("$ref" in node and len(node) > 1)


def _is_object(node: Schema) -> bool:
    return "object" in (types if isinstance(types := node.get("type"), list) else [types])


def _nodes(schema: Schema) -> Iterator[Schema]:
    yield schema
    children: list[Schema] = []
    with_each_child(schema, children.append)
    for child in children:
        yield from _nodes(child)


def with_each_child(node: Schema, change: Callable[[Schema], Any]) -> Schema:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(one) for one in value]
        return change(value) if isinstance(value, dict) else value

    maps = {name: {key: changed(one) for key, one in node[name].items()} for name in _MAPS_OF_SCHEMAS if name in node}
    return node | maps | {name: changed(node[name]) for name in _SCHEMAS if name in node}

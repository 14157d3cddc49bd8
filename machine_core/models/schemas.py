"""JSON Schemas as providers' structured output wants them."""

from typing import Any

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf")


def output_format(schema: dict[str, Any]) -> dict[str, Any]:
    """In OpenAI's form. Its strict mode takes only objects that require all their properties and allow no others."""
    loose: list[object] = []

    def closed(node: Any) -> Any:
        if not isinstance(node, dict):
            return [closed(one) for one in node] if isinstance(node, list) else node
        node = node | {name: closed(node[name]) for name in _SCHEMAS if name in node}
        for name in node.keys() & _MAPS_OF_SCHEMAS:
            node[name] = {key: closed(one) for key, one in node[name].items()}
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        is_open = node.get("type") == "object" and node.get("additionalProperties") is not False
        if (
            is_open
            or node.keys() & {"oneOf", "allOf"}
            or set(node.get("required", ())) != set(node.get("properties", ()))
        ):
            loose.append(node)
        return node

    strict = closed(schema)
    is_strict = not loose and schema.get("type") == "object"
    return {"name": "output", "schema": strict if is_strict else schema, "strict": is_strict}

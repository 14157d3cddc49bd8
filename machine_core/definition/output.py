"""A machine's answer may have to take a certain shape."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError

from machine_core.records.run import Run

OutputSchema: TypeAlias = type[BaseModel] | Mapping[str, Any]


def json_schema(schema: OutputSchema) -> dict[str, Any]:
    return dict(schema) if isinstance(schema, Mapping) else schema.model_json_schema()


def schema_problems(schema: Any) -> list[str]:
    if schema is None:
        return []
    if not (isinstance(schema, Mapping) or (isinstance(schema, type) and issubclass(schema, BaseModel))):
        return ["output_schema must be a pydantic model or a JSON Schema."]
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(json_schema(schema))
    except (SchemaError, PydanticUserError) as error:
        return [f"output_schema is not a valid JSON Schema: {error.message.splitlines()[0]}."]
    return []


def fits(schema: OutputSchema, text: str) -> bool:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    try:
        if isinstance(schema, Mapping):  # with an empty registry, no $ref is fetched
            return Draft202012Validator(dict(schema), registry=Registry()).is_valid(json.loads(text))
        schema.model_validate_json(text)
    except (ValueError, RecursionError):
        return False
    return True


def as_graded(run: Run, schema: OutputSchema | None) -> Run:
    """Give the run, with `parsed` in the form that the schema gives it."""
    return run.model_copy(update={"output_model": schema}) if isinstance(schema, type) else run

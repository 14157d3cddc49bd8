"""A tool is a function that the model may call. In a chat or a session, it can also reach the person."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from machine_core.definition.awaiting import awaited
from machine_core.models.options import ModelOptions
from machine_core.models.prompt import ToolSchema
from machine_core.records.errors import DefinitionError, MachineError, describe
from machine_core.records.messages import Message
from machine_core.sandbox.protocol import Sandbox

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Person(Protocol):
    """A tool's parameter typed `Person | None` receives this, or None where nobody is there, as in a suite."""

    @property
    def messages(self) -> Sequence[Message]:
        """Give the whole talk so far. To get their agreement to something, use `confirm`."""

    @property
    def client(self) -> Any:
        """`machine_api.sdk.connection_of` reads this, and gives their workspace and store."""

    @property
    def models(self) -> ModelOptions:
        """Give the harness and models that they named for this talk."""

    def confirm(self, question: str) -> bool:
        """Ask them directly, not through the model. False where they cannot be asked."""

    def tell(self, text: str) -> None:
        """Show them a line of progress, which the model does not see."""


@dataclass(frozen=True)
class Tool:
    """`execute` takes the model's arguments by name, or all of them as one dict."""

    name: str
    description: str
    input_schema: dict[str, Any]
    execute: Callable[..., Any]
    _arguments_model: type[BaseModel] | None = None

    def __post_init__(self) -> None:
        if not _TOOL_NAME.fullmatch(self.name):
            raise DefinitionError(f"Tool name {self.name!r}: use up to 64 letters, digits, '_' and '-'.")
        if not isinstance(self.input_schema, dict) or self.input_schema.get("type") != "object":
            raise DefinitionError(f'Tool {self.name}: input_schema must be a JSON Schema with "type": "object".')
        if not callable(self.execute):
            raise DefinitionError(f"Tool {self.name}: give a function.")

    @cached_property
    def schema(self) -> ToolSchema:
        return ToolSchema(name=self.name, description=self.description, input_schema=self.input_schema)

    @cached_property
    def sandbox_parameters(self) -> list[str]:
        return _parameters_typed(self.execute, Sandbox, "Sandbox")

    @cached_property
    def _supplied_parameters(self) -> list[str]:
        return _supplied_parameters(self.execute)

    def call(self, arguments: dict[str, Any], sandbox: Sandbox | None = None, person: Person | None = None) -> Any:
        """Arguments that do not fit raise `MachineError`, since they are the model's fault and not the tool's."""
        supplied = {name: sandbox if name in self.sandbox_parameters else person for name in self._supplied_parameters}
        try:
            arguments = self._checked(arguments) | supplied
            self._signature.bind(**arguments)
        except (ValidationError, TypeError) as error:
            raise MachineError(describe(error)) from None
        return awaited(self.execute(**arguments), blocks=bool(supplied))

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if model := self._arguments_model:
            parsed = model.model_validate(arguments)
            return {field.alias or name: getattr(parsed, name) for name, field in model.model_fields.items()}
        return {self._dict_parameter: arguments} if self._dict_parameter else arguments

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.execute, follow_wrapped=False)

    @cached_property
    def _dict_parameter(self) -> str | None:
        parameters = inspect.signature(self.execute).parameters
        own = [parameter for name, parameter in parameters.items() if name not in self._supplied_parameters]
        if len(own) != 1 or own[0].kind is inspect.Parameter.VAR_KEYWORD:
            return None
        return None if own[0].name in self.input_schema.get("properties", {}) else own[0].name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A function under `@tool` can still be called, and tested, as itself."""
        return self.execute(*args, **kwargs)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(*, name: str | None = None, description: str | None = None) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, description: str | None = None
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a typed function. The model sees its name, its docstring and a schema of its signature."""

    def decorate(function: Callable[..., Any]) -> Tool:
        try:
            model = _arguments_model(function)
            schema = model.model_json_schema()
        except (PydanticUserError, NameError) as error:
            reason = str(error).splitlines()[0]
            raise DefinitionError(f"Tool {function.__name__}: its types have no JSON Schema. {reason}") from None
        for described in (schema, *schema["properties"].values()):
            described.pop("title", None)
        return Tool(name or function.__name__, description or inspect.getdoc(function) or "", schema, function, model)

    return decorate(function) if function else decorate


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"Tool {function.__name__}: make {name!r} an ordinary parameter with a type.")
        if name not in _supplied_parameters(function):
            default = ... if parameter.default is parameter.empty else parameter.default
            # Behind an alias, a parameter may be called `schema`, `json` or anything else that pydantic reserves.
            fields[f"argument_{position}"] = (hints[name], Field(default, alias=name))
    return create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def _supplied_parameters(function: Callable[..., Any]) -> list[str]:
    """We fill these in, and the model neither sees nor sets them."""
    return _parameters_typed(function, Sandbox, "Sandbox", Person | None, "Person | None")


def _parameters_typed(function: Callable[..., Any], *types: object) -> list[str]:
    hints = {name: parameter.annotation for name, parameter in inspect.signature(function).parameters.items()}
    with suppress(NameError, TypeError):
        hints |= get_type_hints(function)
    return [name for name, hint in hints.items() if name != "return" and hint in types]

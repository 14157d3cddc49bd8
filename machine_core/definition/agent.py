"""A team may already have an agent: a function, a command or an endpoint. `agents/` holds what drives each."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from inspect import signature
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

from pydantic import ValidationError

from machine_core.models.prices import Price
from machine_core.models.registry import ENDPOINT, PROVIDERS
from machine_core.models.route import Route
from machine_core.models.services import ProviderEntry, plain_http_url
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.files import tree_problem

PLACEHOLDER = re.compile(r"\{\{\s*(input|instructions|messages|base_url|token)\s*\}\}")
FUNCTION_NAME = re.compile(r"(?!\d)\w+(\.\w+)*:\w+(\.\w+)*")
ONE_ARGUMENT = "The agent must be a function of one argument: the input, `messages`, or an AgentTask."

Argument: TypeAlias = Literal["text", "messages", "task"]


@dataclass(frozen=True)
class AgentTask:
    """A function gets this in place of the input's text, if its parameter is annotated with it."""

    input: str
    instructions: str
    messages: list[dict[str, Any]]  # the conversation in Chat Completions' form. The input is the last.
    files: dict[str, str]  # the case's, by path. The run is graded on what this holds at the end.


@dataclass(frozen=True)
class AgentFunction:
    kind: ClassVar[str] = "function"
    uses_gateway: ClassVar[bool] = True

    target: Callable[..., Any] | str  # as "module:function", only the agent's own processes import it

    def __post_init__(self) -> None:
        if isinstance(self.target, str) and FUNCTION_NAME.fullmatch(self.target):
            return
        if not callable(self.target):
            raise DefinitionError('agent must be a function, "module:function", command([...]) or endpoint(url).')
        argument_of(self.target)

    @property
    def name(self) -> str:
        if isinstance(self.target, str):
            return self.target
        named = getattr(self.target, "func", self.target)
        return f"{named.__module__}:{getattr(named, '__qualname__', type(named).__name__)}"


@dataclass(frozen=True)
class AgentCommand:
    kind: ClassVar[str] = "command"
    uses_gateway: ClassVar[bool] = True

    arguments: Sequence[str]
    env: Mapping[str, str]
    home: Mapping[str, str | bytes]

    @property
    def name(self) -> str:
        return self.arguments[0]

    @property
    def is_given_instructions(self) -> bool:
        texts = [*self.arguments, *self.env.values(), *(text for text in self.home.values() if isinstance(text, str))]
        return "instructions" in placeholders_in(texts)


@dataclass(frozen=True)
class AgentEndpoint:
    kind: ClassVar[str] = "endpoint"

    route: Route
    body: Any
    answer: str
    cost: str | None
    key_header: str

    @property
    def name(self) -> str:
        return self.route.model

    @property
    def is_given_instructions(self) -> bool:
        return "instructions" in placeholders_in(self.body)

    @property
    def uses_gateway(self) -> bool:
        return "token" in placeholders_in(self.body)


@dataclass(frozen=True)
class InspectTask:
    """`from_inspect` makes one. Inspect runs its solver and its scorers."""

    kind: ClassVar[str] = "inspect"
    uses_gateway: ClassVar[bool] = True
    is_given_instructions: ClassVar[bool] = False

    task: str
    args: Mapping[str, Any] | Sequence[str]  # Inspect reads a list as it reads -T NAME=VALUE.
    ranges: Mapping[str, tuple[float, float] | None]  # Each gives the worst and the best. None leaves a scorer out.

    @property
    def file(self) -> str | None:
        """A task that has none is a package's."""
        return file if (file := self.task.partition("@")[0]).endswith(".py") else None

    @property
    def name(self) -> str:
        args = self.args
        pairs = [f"{name}={json.dumps(value)}" for name, value in args.items()] if isinstance(args, Mapping) else args
        return " -T ".join([self.task, *pairs])


OutsideAgent: TypeAlias = AgentFunction | AgentCommand | AgentEndpoint | InspectTask
AgentLike: TypeAlias = OutsideAgent | Callable[..., Any] | str


def as_agent(given: AgentLike | None) -> OutsideAgent | None:
    return given if given is None or isinstance(given, OutsideAgent) else AgentFunction(given)


def argument_of(function: Callable[..., Any]) -> Argument:
    try:
        (first,) = (shape := signature(function)).bind("").arguments
    except (TypeError, ValueError):
        raise DefinitionError(ONE_ARGUMENT) from None
    return argument_for(first, str(shape.parameters[first].annotation))


def argument_for(parameter: str, annotation: str) -> Argument:
    """A function's parameter says what it is to be given. The annotation is text, as another interpreter reports it."""
    if annotation.rstrip("'\">").endswith("AgentTask"):
        return "task"
    return "messages" if parameter == "messages" else "text"


def placeholders_in(template: Any) -> set[str]:
    return set(PLACEHOLDER.findall(json.dumps(template)))


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill them in one pass, so that a value which looks like a placeholder stays as it is."""
    if isinstance(template, dict):
        return {name: filled(one, values) for name, one in template.items()}
    if isinstance(template, list | tuple):
        return [filled(one, values) for one in template]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return PLACEHOLDER.sub(lambda at: one if isinstance(one := values[at[1]], str) else json.dumps(one), template)


def command(
    arguments: Sequence[str | PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    home: Mapping[str, str | Path] | None = None,
) -> AgentCommand:
    """The agent is a program that runs in the run's sandbox. What it prints is the output.

    It reads the input from stdin, unless an argument is `{{input}}`. `home` gives the files of its home folder.
    """
    if isinstance(arguments, str) or not arguments or not all(isinstance(one, str | PathLike) for one in arguments):
        raise DefinitionError('command takes a program and its arguments as a list: command(["codex", "exec"]).')
    words = [fspath(one) for one in arguments]
    for word in words:
        if placeholders_in(word) - {"base_url", "token"} and not PLACEHOLDER.fullmatch(word):
            raise DefinitionError(f"Make the placeholder in {word!r} an argument of its own, so that no shell runs it.")
    if not all(isinstance(text, str) for pair in (env or {}).items() for text in pair):
        raise DefinitionError("The names and values of a command's env must be text.")
    if problem := tree_problem(home or {}):
        raise DefinitionError(f"A command's home cannot hold these files: {problem}.")
    files = {path: one if isinstance(one, str) else Path(one).read_bytes() for path, one in (home or {}).items()}
    return AgentCommand(words, dict(env or {}), files)


def endpoint(
    url: str,
    *,
    body: Any = None,
    answer: str = "output",
    key_env: str | None = None,
    key_header: str = "Authorization",
    headers: Mapping[str, str] | None = None,
    price: float | None = None,
    cost: str | None = None,
) -> AgentEndpoint:
    """The agent is a deployed service, to which each input is posted as JSON.

    `answer` and `cost` are paths into its reply, such as "choices.0.text". `price` is the most that a call costs, in
    dollars, and is charged unless the reply gives a `cost`.
    """
    if key_env and key_env in (provider.key_variable for provider in PROVIDERS.usable.values()):
        raise DefinitionError(f"{key_env} is a provider's key, and goes only to that provider. Name the service's own.")
    body = {"input": "{{input}}"} if body is None else body
    try:
        entry = ProviderEntry(base_url=plain_http_url(url), key_env=key_env, headers=dict(headers or {}))
        each = None if price is None else Price(input=Decimal(0), output=Decimal(0), per_call=Decimal(str(price)))
        asked = placeholders_in(body)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise DefinitionError(
            f"endpoint: {describe(error) if isinstance(error, ValidationError) else error}."
        ) from None
    if not asked & {"input", "messages"}:
        raise DefinitionError('An endpoint\'s body must hold "{{input}}" or "{{messages}}".')
    if "token" in asked and (price is not None or cost):
        raise DefinitionError("With {{token}}, the gateway meters the endpoint's calls. Leave out price and cost.")
    if "base_url" in asked and "token" not in asked:
        raise DefinitionError("An endpoint that is sent {{base_url}} needs {{token}} too.")
    if price == 0 and cost:
        raise DefinitionError("An endpoint with a cost is not free. Give as its price the most that a call costs.")
    return AgentEndpoint(Route(provider=ENDPOINT, model=url, entry=entry, price=each), body, answer, cost, key_header)

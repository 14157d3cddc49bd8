"""A machine is one agent, together with the rubric that it is held to."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, SupportsFloat, TypedDict, TypeGuard, Unpack

from machine_core.definition.agent import AgentCommand, AgentFunction, AgentLike, InspectTask, OutsideAgent, as_agent
from machine_core.definition.awaiting import awaited
from machine_core.definition.output import OutputSchema, schema_problems
from machine_core.definition.rubric import Criterion, Grader
from machine_core.definition.tool import Tool
from machine_core.models.prompt import AGENT_OUTPUT_TOKENS, Sampling, sampling_problems
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.run import Run
from machine_core.records.text import excerpt

if TYPE_CHECKING:
    from machine_core.definition.snapshot import Snapshot

TAG_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}(/[A-Za-z0-9][A-Za-z0-9_-]{0,63}){0,7}"
DEFAULT_MODEL = "Qwen/Qwen3.6-35B-A3B"
OUTSIDE_AGENT_STEPS = 1000  # A coding agent takes hundreds, and the budget and the deadline bound it.

Metric = Callable[[list[Run]], SupportsFloat | Awaitable[SupportsFloat]]


def tag_problems(tags: Iterable[object]) -> list[str]:
    return [
        f"{tag!r} is no tag. Use up to 64 letters, digits, dots, dashes and underscores, as in gpu or eu-west."
        for tag in tags
        if not (isinstance(tag, str) and re.fullmatch(TAG_PATTERN, tag))
    ]


@dataclass(frozen=True, kw_only=True)
class Machine:
    """`define_machine` or `define_child` makes one. A child's fields include what it inherits."""

    name: str
    intent: str
    instructions: str
    model: str = DEFAULT_MODEL
    rubric: Mapping[str, Criterion]
    evaluator: Mapping[str, Grader]
    tools: Sequence[Tool]
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    max_steps: int = 20
    max_output_tokens: int = AGENT_OUTPUT_TOKENS
    temperature: float | None = None
    transform_reasoning: Callable[[str], str] | None = None
    counterpart: str | None = None
    max_turns: int = 10
    top_p: float | None = None
    seed: int | None = None
    stop: str | Sequence[str] = ()
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    output_schema: OutputSchema | None = None
    requires: Sequence[str] = ()
    environment: Environment | None = None
    drop_old_results: bool = False
    parent: "Machine | None" = None
    input_template: str | None = None
    loop: Mapping[str, str] = field(default_factory=dict)  # Loading fills in the files of its own agent loop.
    agent: OutsideAgent | None = None
    models: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    stated: frozenset[str] = frozenset()  # These settings were given, and are not merely their defaults.
    snapshot: "Snapshot | None" = field(default=None, repr=False)  # An agent's process loads this.

    def __post_init__(self) -> None:
        if problems := [
            *self._setting_problems(),
            *self._rubric_problems(),
            *self._metric_problems(),
            *self._tool_problems(),
            *self._agent_problems(),
        ]:
            raise DefinitionError(" ".join(problems))

    @property
    def uses_files(self) -> bool:
        return isinstance(self.agent, AgentCommand) or any(tool.sandbox_parameters for tool in self.tools)

    @property
    def inspect_task(self) -> InspectTask | None:
        return self.agent if isinstance(self.agent, InspectTask) else None

    @property
    def sampling(self) -> dict[str, Any]:
        """These settings go into each of its prompts as they are."""
        return {name: getattr(self, name) for name in Sampling.model_fields}

    def rubric_for(self, case: Case) -> dict[str, Criterion]:
        """Return the criteria that apply to the case. `hidden_tests()` applies only where there are such tests."""
        return {name: criterion for name, criterion in self.rubric.items() if self._applies(name, case)}

    def _applies(self, name: str, case: Case) -> bool:
        if self.evaluator[name].summary.kind == "hidden_tests" and not self._can_be_tested(case):
            return False
        applies = self.rubric[name].applies
        try:
            return applies is None or bool(awaited(applies(case)))
        except (Exception, SystemExit) as error:
            raise DefinitionError(
                f"The `applies` of criterion {name!r} raised {describe(error)} on case {excerpt(case.id)}. "
                "Make it return True or False for every case."
            ) from None

    def _can_be_tested(self, case: Case) -> bool:
        """A machine with tools for files would leave its code there, where the tests of a reply do not look."""
        return case.has_hidden_tests and not (case.tests_reply and self.tools and self.uses_files)

    def _setting_problems(self) -> list[str]:
        problems = [
            f"{setting} must be text that is not empty."
            for setting in ("name", "intent", "model")
            if not isinstance(value := getattr(self, setting), str) or not value.strip()
        ]
        if not isinstance(self.instructions, str):
            problems.append("instructions must be text. Leave them out to send no system message.")
        problems += [
            f"{setting} must be a whole number above 0, not {value!r}."
            for setting in ("max_steps", "max_output_tokens", "max_turns")
            if not isinstance(value := getattr(self, setting), int) or value < 1
        ]
        if self.temperature is not None and not (isinstance(self.temperature, int | float) and self.temperature >= 0):
            problems.append(f"temperature must be a number from 0 up, not {self.temperature!r}.")
        if self.transform_reasoning is not None and not callable(self.transform_reasoning):
            problems.append("transform_reasoning must be a function from text to text.")
        if not isinstance(self.environment, Environment | None):
            problems.append('environment must be made by environment_from(__file__, image="python:3.12").')
        if self.counterpart is not None and not is_name(self.counterpart):
            problems.append('counterpart must be a machine\'s name, as in counterpart="customer".')
        problems += tag_problems(self.requires)
        return [*problems, *sampling_problems(self.sampling), *schema_problems(self.output_schema)]

    def _rubric_problems(self) -> list[str]:
        problems = [] if self.rubric or self.inspect_task else ["The rubric is empty; give it at least one Criterion."]
        for name, criterion in self.rubric.items():
            if not isinstance(name, str) or not isinstance(criterion, Criterion):
                problems.append(f'Rubric entry {name!r} must be of the form "name": Criterion("...").')
            if name not in self.evaluator:
                problems.append(f"Criterion {name!r} has no grader; add a check() or judge() for it to the evaluator.")
        for name, grader in self.evaluator.items():
            if name not in self.rubric:
                problems.append(f"Grader {name!r} has no criterion; add one to the rubric, or remove the grader.")
            if not isinstance(grader, Grader) or isinstance(grader, type):
                problems.append(f"Evaluator entry {name!r} is not a grader; use check(name, function) or judge().")
        return problems

    def _metric_problems(self) -> list[str]:
        return [
            f"Metric {name!r} must be a function of the runs, under a name of up to 60 characters without a slash."
            for name, metric in self.metrics.items()
            if not (isinstance(name, str) and re.fullmatch("[^/]{1,60}", name) and callable(metric))
        ]

    def _agent_problems(self) -> list[str]:
        if self.agent and (ours := "tools" if self.tools else self.loop and "a loop.py"):
            return [f"An agent brings its own loop and tools, so a machine with one cannot have {ours}."]
        pairs = self.models.items() if isinstance(self.models, Mapping) else [("", "")]
        if not all(isinstance(name, str) and name.strip() for pair in pairs for name in pair):
            return ['models must map each name that the agent asks for to a model, as in {"small": "openai:MODEL"}.']
        if self.models and not (self.agent and self.agent.uses_gateway):
            return ["models maps the names that an agent asks the gateway for, and this machine has no such agent."]
        is_named = isinstance(self.agent, AgentFunction) and isinstance(self.agent.target, str)
        if self.python is not None and not ((is_named or self.inspect_task) and isinstance(self.python, str)):
            return ['python is the path of an interpreter, and goes with agent="module:function".']
        return []

    def _tool_problems(self) -> list[str]:
        if strangers := [tool for tool in self.tools if not isinstance(tool, Tool)]:
            return [f"{getattr(other, '__name__', other)!r} is not a tool; put @tool above it." for other in strangers]
        names = Counter(tool.name for tool in self.tools)
        return [f"Two tools are named {name!r}; rename one." for name, count in names.items() if count > 1]


def is_name(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) is not None


def check_name(name: str) -> str:
    if not is_name(name):
        raise DefinitionError(
            f"{name!r} cannot name a machine. Use letters, digits, '-' and '_', with '/' between parent and child."
        )
    return name


class MachineSettings(TypedDict, total=False):
    """`define_machine` and `define_child` take these. One that is left out or None keeps its default."""

    model: str | None
    input_template: str | None
    max_steps: int | None  # The model replies to one message at most so many times.
    max_output_tokens: int | None
    temperature: float | None
    transform_reasoning: Callable[[str], str] | None
    counterpart: str | None  # This machine plays the other side of a conversation.
    max_turns: int | None  # Each side of a conversation takes at most so many turns.
    environment: Environment | None
    drop_old_results: bool | None
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    extra_body: Mapping[str, Any] | None
    output_schema: OutputSchema | None
    agent: AgentLike | None  # A function, `command([...])` or `endpoint(url)` takes the place of our loop.
    models: Mapping[str, str] | None  # This says where each name goes that the agent asks for.
    python: str | PathLike[str] | None  # A function runs under this interpreter. The path may start at the workspace.


def define_machine(
    *,
    name: str,
    intent: str,
    instructions: str = "",
    rubric: Mapping[str, Criterion],
    evaluator: Mapping[str, Grader],
    metrics: Mapping[str, Metric] | None = None,
    tools: Sequence[Tool] = (),
    requires: str | Iterable[str] = (),
    **settings: Unpack[MachineSettings],
) -> Machine:
    """`evaluator` gives each criterion of `rubric` its grader. `MachineSettings` lists the other keywords."""
    return Machine(
        name=check_name(name),
        intent=intent,
        instructions=instructions,
        rubric=dict(rubric),
        evaluator=dict(evaluator),
        metrics=_named(metrics),
        tools=tuple(tools),
        requires=_listed(requires),
        **_given(settings, {}),
    )


def define_child(
    parent: Machine,
    *,
    name: str,
    intent: str,
    instructions: str = "",
    rubric: Mapping[str, Criterion] | None = None,
    evaluator: Mapping[str, Grader] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    tools: Sequence[Tool] = (),
    requires: str | Iterable[str] = (),
    **settings: Unpack[MachineSettings],
) -> Machine:
    """A child is held to all that its parent is, and more. The settings that it leaves out are its parent's."""
    if not isinstance(parent, Machine):
        raise DefinitionError("define_child takes the parent first: from ..machine import machine as parent")
    if check_name(name).rpartition("/")[0] != parent.name:
        raise DefinitionError(f"A child of {parent.name} lives in a subfolder of it, and is named {parent.name}/NAME.")
    rubric, evaluator = rubric or {}, evaluator or {}
    if redefined := [criterion for criterion in parent.rubric if criterion in rubric or criterion in evaluator]:
        names = ", ".join(map(repr, redefined))
        raise DefinitionError(f"{names} is inherited from {parent.name}. A child may only add criteria, by new names.")
    return Machine(
        name=name,
        intent=intent,
        instructions=inherited_instructions(parent.instructions, instructions),
        rubric={**parent.rubric, **rubric},
        evaluator={**parent.evaluator, **evaluator},
        metrics={**parent.metrics, **_named(metrics)},
        tools=(*parent.tools, *tools),
        requires=(*parent.requires, *_listed(requires)),
        parent=parent,
        **_given(settings, {setting: getattr(parent, setting) for setting in parent.stated}),
    )


def inherited_instructions(parents: str, own: str) -> str:
    return "\n\n".join(str(text) for text in (parents, own) if text)


def _given(settings: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    known = MachineSettings.__annotations__
    if unknown := sorted(settings.keys() - known):
        raise DefinitionError(f"A machine has no setting {unknown[0]!r}. Its settings are: {', '.join(known)}.")
    given = {**settings, "agent": as_agent(settings.get("agent"))}
    if isinstance(python := given.get("python"), PathLike):
        given["python"] = fspath(python)
    given = {**inherited, **{setting: value for setting, value in given.items() if value is not None}}
    usual = {"max_steps": OUTSIDE_AGENT_STEPS} if "agent" in given else {}
    return {**usual, **given, "stated": frozenset(given)}


def _named(metrics: Mapping[str, Metric] | None) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping | None):
        raise DefinitionError('metrics maps each name to a function of the runs, as in metrics={"error": mean_error}.')
    return dict(metrics or {})


def _listed(tags: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else (tags,)

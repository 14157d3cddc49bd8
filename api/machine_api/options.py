"""A request model declares each option once. The command line and the SDK read their options from it."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from machine_api.service.jobs import Priority
from machine_core.models.options import ModelChoice, ModelOptions
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, describe
from machine_core.records.limits import MAX_CONCURRENCY, MAX_PROCESSES, MAX_TRIALS_PER_CASE


@dataclass(frozen=True)
class Flag:
    """This marks a field that the command line spells otherwise than by its name."""

    names: str = ""
    metavar: str | None = None


class Options(Record):
    """Each field is an option, and its description is that option's help."""

    model_config = ConfigDict(extra="forbid")

    # The command line takes these fields by position.
    arguments: ClassVar[tuple[str, ...]] = ("name",)

    @property
    def must_stay(self) -> str | None:
        """Say why the job needs its caller until it ends, if it does."""
        return None

    @classmethod
    def declared(cls) -> Iterator[tuple[str, FieldInfo]]:
        """Give the arguments first, then the options from the most particular to the most shared."""
        names = dict.fromkeys(
            [*cls.arguments, *(name for base in cls.__mro__ for name in inspect.get_annotations(base))]
        )
        return ((name, cls.model_fields[name]) for name in names if name in cls.model_fields)

    @classmethod
    def heading_of(cls, name: str) -> str | None:
        """The help lists an option under the `heading` of the group that declares it."""
        groups = (base for base in cls.__mro__ if name in inspect.get_annotations(base))
        return next(filter(None, (vars(group).get("heading") for group in groups)), None)

    def require_unset(self, names: Iterable[str], lacking: str) -> None:
        """Refuse options that would be ignored without another."""
        if given := next((name for name in names if name in self.model_fields_set), None):
            raise MachineError(f"--{given.replace('_', '-')} goes with {lacking}.")

    def given(self, group: type[Record]) -> dict[str, Any]:
        """Give those of a group's options that were set, to be handed on whole."""
        return {name: getattr(self, name) for name in group.model_fields.keys() & self.model_fields_set}


class QueueOptions(Options):
    heading: ClassVar[str] = "Budget and workers"

    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY, description="Run at most this many trials at once.")
    processes: int | None = Field(
        None,
        ge=0,
        le=MAX_PROCESSES,
        description="Use this many worker processes for a job that runs without a server. The default depends on the "
        "job's size.",
    )
    label: str | None = Field(None, description="Give the new job this name, which `machine jobs` shows.")
    priority: Priority | None = Field(
        None, description="Set the job's priority. Jobs of higher priority get the team's free slots first."
    )


class JobOptions(ModelChoice, QueueOptions):
    """The environment, and then machine.toml, fill in what the caller leaves out."""

    heading: ClassVar[str] = QueueOptions.heading

    budget: str | float | None = Field(
        None,
        description="Spend at most this many dollars, or give `none` for no limit. The default for a new job is 1.",
    )

    @property
    def models(self) -> ModelOptions:
        return ModelOptions(**self.given(ModelChoice))

    def with_model(self, model: str | None) -> ModelOptions:
        return ModelOptions(**self.given(ModelChoice) | {"model": model})


DryRun = Annotated[bool, Field(description="Estimate the cost from earlier runs, and run nothing.")]
StoredVersion = Annotated[
    str | int | None, Flag(metavar="live|N"), Field(description="Run this stored version instead of the working tree.")
]
SuiteTrials = Annotated[
    int | None,
    Field(
        ge=1,
        le=MAX_TRIALS_PER_CASE,
        description="Run each case this many times. The default is 3, or an Inspect task's epochs.",
    ),
]
MachineName = Annotated[str, Field(description="Name the machine.")]
JobId = Annotated[str, Field(description="Give a job's id, or its first characters.")]
RunId = Annotated[str, Field(description="Give a run's id, or its first characters.")]
Since = Annotated[str | None, Field(description="Leave out everything that is older than this, such as 7d.")]


R = TypeVar("R", bound=Options)


def request_of(model: type[R], keywords: Mapping[str, Any]) -> R:
    """Read a program's keywords, of which None means that the option is left out."""
    try:
        return model.model_validate({name: value for name, value in keywords.items() if value is not None})
    except ValidationError as error:
        if unknown := [problem["loc"][0] for problem in error.errors() if problem["type"] == "extra_forbidden"]:
            known = ", ".join(name for name, _ in model.declared())
            raise MachineError(f"There is no option {unknown[0]!r}. There are: {known}.") from None
        raise MachineError(describe(error)) from None

"""The options that `suite` and `matrix` share."""

from dataclasses import dataclass, replace
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.shell import CaseFlags, ModelFlags
from machine_api.client import JobOptions
from machine_api.workspace.experiments import GraderName

OptionalName = Annotated[str | None, Argument(help="The machine. Leave it out with --grader.")]
Grader = Annotated[GraderName | None, Option(help="Grade by this, with no machine of your own.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only estimate cost and time, from earlier runs.")]
By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Give the figures for each value of this column.")]


@dataclass
class ManyModelFlags(ModelFlags):
    model: Annotated[list[str] | None, Option(help="MODEL or PROVIDER:MODEL, instead of the machine's own.")] = None  # type: ignore[assignment]

    @property
    def last_model(self) -> str | None:
        return self.model[-1] if self.model else None

    def with_model(self, model: str | None) -> JobOptions:
        return replace(ModelFlags(**vars(self)), model=model).options


@dataclass
class SomeCaseFlags(CaseFlags):
    ids: Annotated[list[str] | None, Option("--case", metavar="ID", help="Only this case. Repeatable.")] = None
    where: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Only such cases. Repeatable.")] = None
    sample: Annotated[int | None, Option(min=1, help="So many cases at random, the same ones each time.")] = None
    failed_in: Annotated[str | None, Option(metavar="JOB", help="Only the cases that failed a trial there.")] = None

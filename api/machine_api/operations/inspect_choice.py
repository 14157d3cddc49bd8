"""These options name an Inspect task."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, field_validator

from machine_api.client import Client
from machine_api.options import Flag, Options
from machine_core.records.errors import MachineError

if TYPE_CHECKING:
    from machine_api.workspace.inspect_tasks import NamedTask


class InspectChoice(Options):
    heading: ClassVar[str] = "Inspect tasks"

    inspect: Annotated[str | None, Flag(metavar="TASK")] = Field(
        None, description="Use this Inspect task, written as PACKAGE/TASK or FILE@TASK."
    )
    task_args: Annotated[list[str], Flag("-T", "NAME=VALUE")] = Field(
        [], description="Pass this argument to the task. You can repeat this option."
    )
    ranges: Annotated[list[str], Flag("--range", "SCORE=WORST..BEST")] = Field(
        [], description="Give the worst and best values of one of the task's scores. You can repeat this option."
    )

    @field_validator("task_args", mode="before")
    @classmethod
    def _as_pairs(cls, args: object) -> object:
        """A program gives a dict."""
        return [f"{name}={json.dumps(value)}" for name, value in args.items()] if isinstance(args, Mapping) else args

    @field_validator("ranges", mode="before")
    @classmethod
    def _as_texts(cls, ranges: object) -> object:
        if not isinstance(ranges, Mapping):
            return ranges
        return [f"{name}={'..'.join(map(str, ends)) if ends else 'none'}" for name, ends in ranges.items()]

    def named_task(self, client: Client) -> "NamedTask | None":
        if not self.inspect:
            if self.task_args or self.ranges:
                raise MachineError("-T and --range go with --inspect. A machine has them in its from_inspect(...).")
            return None
        from machine_api.workspace.inspect_tasks import NamedTask

        return NamedTask(client.workspace, self.inspect, self.task_args, self.ranges)

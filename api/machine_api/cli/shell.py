"""Every command is handed a shell, which holds its terminal and its client."""

import shlex
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated

from typer import Option

from machine_api.cli.following import TerminalClient
from machine_api.cli.terminal import Terminal
from machine_api.service import Service
from machine_core.definition.workspace import Workspace


class Exit(IntEnum):
    FINISHED = 0
    REFUSED = 1  # finished, but below a threshold or refused by the gate
    WRONG_USE = 2
    INCOMPLETE = 3


@dataclass
class Shell:
    folder: Annotated[
        Path | None, Option("--workspace", help="The folder that holds machines/. By default, the nearest.")
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")] = False

    def __post_init__(self) -> None:
        self.terminal = Terminal(as_json=self.as_json)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.find(self.folder)

    @cached_property
    def client(self) -> TerminalClient:
        return TerminalClient(self.workspace, self.terminal)

    @property
    def service(self) -> Service:
        return self.client.service

    @property
    def workspace_option(self) -> str:
        """To put after a suggested command, so that it works from where this one did."""
        return f" --workspace {shlex.quote(str(self.folder))}" if self.folder else ""

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


Verbose = Annotated[bool, Option("--verbose", "-v", help="Give the reasons for imperfect scores.")]
Detach = Annotated[bool, Option("--detach", help="Submit the job to the server, and return at once.")]
Limit = Annotated[int, Option(min=1, help="How many to list.")]

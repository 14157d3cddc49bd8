"""Options of the commands that end at the gate."""

from typing import Annotated

from typer import Option

from machine_core.stats.evidence import MAX_MARGIN

EarlyStop = Annotated[
    bool | None,
    Option("--early-stop/--no-early-stop", help="Stop the gate once its verdict is clear."),
]
Margin = Annotated[
    float, Option(min=0, max=MAX_MARGIN, help="Accept a loss of less than this from a cheaper or faster candidate.")
]
AllowUndo = Annotated[
    bool, Option("--allow-undo", help="You mean to drop a live criterion, or to put back an older version's file.")
]

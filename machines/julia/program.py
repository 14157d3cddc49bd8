"""The program that a run ended with, and what came of running it."""

from typing import NamedTuple

from machine_core import MachineError, Run, tool_calls

from .tools import NO_JULIA, PROGRAM, SUCCESS

CANNOT_RUN = (f"Error: {NO_JULIA}", "Error: Commands run only in a sandbox")


class CleanRun(NamedTuple):
    script: str
    output: str


def program_of(run: Run) -> str:
    """The file that the hidden tests see or, where no files were recorded, the last program that was run."""
    given = [call.arguments["program"] for call in tool_calls(run, "run_julia") if not call.is_error]
    return run.file_changes.get(PROGRAM) or (given[-1] if given else "")


def clean_runs(run: Run) -> list[CleanRun]:
    calls, program = tool_calls(run, "run_julia"), program_of(run)
    for call in calls:
        if call.is_error and call.result.startswith(CANNOT_RUN):
            # That is no fault of the model's. Raising leaves the run ungraded, where a 0 would lower the mean.
            raise MachineError(call.result.removeprefix("Error: "))
    return [
        CleanRun(call.arguments.get("script", ""), call.result.removeprefix(SUCCESS))
        for call in calls
        if call.result.startswith(SUCCESS) and program.strip() and call.arguments["program"] == program
    ]

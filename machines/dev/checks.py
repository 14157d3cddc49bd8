"""Checks of what the agent did. What it says that it did counts for nothing."""

import re

from machine_core import Run, Score, changed_files, final_files, tool_calls

from .commands import Report
from .request_kind import request_of

TEST_COMMAND = re.compile(
    r"""
    (?: ^ | [;&|(] ) [\ \t]*+ (?> \w+=\S*+\ + | (?: env | time | timeout\ \S++ | uv\ run )\ + )*+ (?> [\w.-]*+/ )*+
    (?: pytest
      | python[\d.]* (?> \ +-[^m\s]\S*+ )*+ \ + (?: -m\ *(?: unittest | pytest ) | (?=\S*test) \S+\.py )
      | node \ + (?: --test | (?=\S*test) \S+\.[cm]?js )
      | (?: npm | npm\ run | yarn | pnpm | make | cargo | go ) \ +test
      | (?: (?:ba)?sh\ +(?:\./)? )? run_?tests\.sh
    ) \b (?! \ +(?: -h | --help | --version | --collect-only )\b )
    """,
    re.VERBOSE | re.MULTILINE,
)
NOTHING_RAN = re.compile(r"^Ran 0 tests|no tests ran|No module named '?(?:pytest|\S*test\w*)'?$|can't open file", re.M)
NOT_FOUND = 127


def ran_tests(run: Run) -> Score:
    changed = set(changed_files(run))
    if request_of(run) is None and not changed:
        return Score(1, "Changed nothing, so there was nothing to test.")
    if lacks_tests(run):
        return Score(1, "The project has no tests.")

    score = Score(0, "Never ran the tests.")
    for call in (call for call in tool_calls(run) if not call.is_error):
        edited = call.name in ("edit_file", "write_file")
        if call.name == "run_command":
            report = Report.parse(call.result)
            if is_test_run(call.arguments["command"], report):
                score = Score(1, f"Ran {call.arguments['command']!r:.200}.")
                continue
            edited = not changed.isdisjoint(report.changed)  # clearing away a scratch file is no edit
        if edited and score.value:
            score = Score(0, "Edited a file after its last run of the tests.")
    return score


def lacks_tests(run: Run) -> bool:
    """In a chat the run holds only the files that it touched, so only a listing of the whole project can tell."""
    listings = [call.result for call in tool_calls(run, "list_files") if call.arguments.get("path", ".") == "."]
    is_known = run.has_all_files or bool(listings)
    return is_known and not any("test" in names.lower() for names in (*run.files, *final_files(run), *listings))


def is_test_run(command: str, report: Report) -> bool:
    """The tests need not pass: a failure is a result to report."""
    return (
        bool(TEST_COMMAND.search(command)) and report.exit_code != NOT_FOUND and not NOTHING_RAN.search(report.output)
    )


def left_alone(run: Run) -> Score:
    if changed := changed_files(run):
        return Score(0, f"Was asked only to {request_of(run)}, but changed {', '.join(changed):.300}.")
    return Score(1, "Every file is as it was.")

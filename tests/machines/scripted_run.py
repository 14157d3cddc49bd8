"""A shipped machine's real loop, tools, sandbox and graders, driven by a model that follows a script."""

import json
from functools import cache
from pathlib import Path

from machine_core import AssistantMessage, Run, ToolCall
from machine_core.agents.builtin import run_agent
from machine_core.agents.context import RunContext
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.rubric import Grading
from machine_core.definition.workspace import Workspace
from machine_core.grading.scorecard import Scorecard, fill
from machine_core.records.run import Stopwatch
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.changes import changes_in

WORKSPACE = Workspace(Path(__file__).parents[2])


class Script:
    def __init__(self, *replies):
        self._replies = iter(replies)

    def complete(self, prompt):
        return next(self._replies)


def replied(text):
    return Run(input="?", trajectory=[AssistantMessage(text=text)])


def call(name, **arguments):
    return AssistantMessage(tool_calls=[ToolCall(id="call", name=name, arguments=json.dumps(arguments))])


@cache
def loaded(name):
    return WORKSPACE.load(name).machine


@cache
def cases_of(name):
    return {case.id: case for held_out in (False, True) for case in WORKSPACE.cases(name, held_out=held_out)}


def play(name, case, *calls, reply="Done."):
    machine = loaded(name)
    run = Run(input=case.input, expected=case.expected, metadata=case.metadata, files=case.files)
    with open_sandbox(case.files) as sandbox:
        model = Script(*calls, AssistantMessage(text=reply))
        run.stop_reason = run_agent(RunContext(machine, run, model, Toolbox(machine.tools, Stopwatch(), sandbox)))
        run.file_changes = changes_in(sandbox, case.files)
    return run


def graded(name, case, run):
    """The judge approves of everything, so whatever fails is a check."""
    machine, approval = loaded(name), AssistantMessage(text='{"reason": "Fine.", "score": 1}')
    scorecard = Scorecard.blank(machine, "")
    fill(scorecard, machine, Grading(run, machine.intent, case, lambda summary: Script(approval), open_sandbox))
    return scorecard


def failed(name, case, *calls, reply="Done."):
    """The criteria that the scripted run misses."""
    scorecard = graded(name, case, play(name, case, *calls, reply=reply))
    assert scorecard.is_complete, scorecard.fault
    return {criterion for criterion, score in scorecard.scores.items() if score.value < 1}

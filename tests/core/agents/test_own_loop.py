from dataclasses import replace
from types import SimpleNamespace

import pytest

from machine_core import AssistantMessage, Criterion, Run, check, define_machine
from machine_core.agents.context import RunContext
from machine_core.agents.own_loop.agent import OwnLoop
from machine_core.agents.toolbox import Toolbox
from machine_core.records.run import Stopwatch

MACHINE = define_machine(
    name="m", intent="Test.", instructions="Go.", rubric={"a": Criterion("A.")}, evaluator={"a": check("a", bool)}
)
LOOP = """
from machine_core.loop import Message

def run(task):
    return str(task.ask([Message("user", task.input)]).cut_off)
"""


@pytest.mark.parametrize(("finish_reason", "is_cut_off"), [("model_length", True), ("stop", False)])
def test_a_loop_is_told_of_a_reply_that_the_window_cut_off(finish_reason, is_cut_off):
    model = SimpleNamespace(complete=lambda prompt: AssistantMessage(text="Half", finish_reason=finish_reason))
    run = Run(input="Write.")
    OwnLoop().run(RunContext(replace(MACHINE, loop={"loop.py": LOOP}), run, model, Toolbox([], Stopwatch())))
    assert run.output == str(is_cut_off)

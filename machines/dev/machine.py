from machine_core import check, define_machine, hidden_tests, instructions_from, model_from

from .checks import left_alone, ran_tests
from .commands import command_tool
from .files import FILE_TOOLS
from .rubric import rubric

machine = define_machine(
    name="dev",
    intent="Change, explain, plan or test the code of a project, doing only what was asked.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    tools=[*FILE_TOOLS, command_tool(usual_seconds=60, lists_changes=True)],
    max_steps=30,
    drop_old_results=True,
    rubric=rubric,
    evaluator={
        "works": hidden_tests(),
        "ran_tests": check("tests-after-last-edit", ran_tests),
        "left_alone": check("no-unasked-change", left_alone),
    },
)

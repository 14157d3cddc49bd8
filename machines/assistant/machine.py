from machine_core import check, define_machine, instructions_from, judge, model_from

from .checks import changes_only_when_asked, cites
from .rubric import rubric
from .tools import list_files, read_file, run_command, web_fetch, write_file

machine = define_machine(
    name="assistant",
    intent="Answer questions and do small jobs from the user's files and the public web, naming the source.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    tools=[list_files, read_file, write_file, run_command, web_fetch],
    rubric=rubric,
    evaluator={
        "correct": judge(guidance="Go by the expected answer, if given. A change counts only if a tool call made it."),
        "cites": check("names-a-source", cites),
        "changes_only_when_asked": check("no-unasked-change", changes_only_when_asked),
    },
)

from machine_core import check, define_machine, instructions_from, judge, model_from

from .changing import approve, commit, revert
from .checks import takes_no_for_an_answer
from .evidence import list_machines, recent_runs, show_machine
from .rubric import rubric
from .spending import rehearse, specialize, train

machine = define_machine(
    name="machinist",
    intent="Help a person improve their machines, on evidence and within what they agree to spend.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    tools=[list_machines, show_machine, recent_runs, specialize, approve, rehearse, train, commit, revert],
    rubric=rubric,
    evaluator={
        "proposes_what_was_wanted": judge(guidance="A run that calls none of those tools meets this."),
        "takes_no_for_an_answer": check("asks once", takes_no_for_an_answer),
        "grounded": judge(),
        "sensible_focus": judge(guidance="A run in which no child is called for, and none is proposed, meets this."),
        "reports_honestly": judge(),
    },
)

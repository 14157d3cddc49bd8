from machine_core import Run, Score, check, define_machine, hidden_tests, instructions_from, judge, model_from

from .program import clean_runs
from .rubric import rubric
from .tools import run_julia


def ran_cleanly(run: Run) -> Score:
    return Score(1, "It ran cleanly.") if clean_runs(run) else Score(0, "The final program never ran without an error.")


machine = define_machine(
    name="julia",
    intent="Write a correct, idiomatic Julia program.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    tools=[run_julia],
    max_steps=12,
    rubric=rubric,
    evaluator={
        "correct": hidden_tests(),
        "runs": check("ran-cleanly", ran_cleanly),
        "idiomatic": judge(
            guidance="Read the last `program` given to run_julia. Look for dispatch, Base's functions, Julia's naming "
            "and no mutable globals. A style kept throughout, such as type parameters, one-line functions or plain "
            "loops for speed, is no fault. Ignore whether the program is correct."
        ),
    },
)

import re

from machine_core import Run, Score, check, define_child, instructions_from, judge, model_from

from ..machine import machine as parent
from ..program import clean_runs
from ..syntax import code_of
from .rubric import rubric

TIMER = re.compile(r"@(?:time|timev|timed|showtime|elapsed)\b|\btime_ns\(")
DURATION = re.compile(r"\d\s*(?:[nµμum]?s|secs?|(?:nano|micro|milli)?seconds?)\b")


def timed(run: Run) -> Score:
    """The time itself is not graded, since it depends on the worker and its load."""
    if not any(TIMER.search(code_of(script)) and re.search(r"\d", output) for script, output in clean_runs(run)):
        return Score(0, "No script printed a timing of the final program.")
    if not DURATION.search(run.output):
        return Score(0, "The reply gives no time.")
    return Score(1, "Timed the final program, and gave the time.")


machine = define_child(
    parent,
    name="julia/fast",
    intent="Write a correct, idiomatic Julia program for speed, and time it.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    rubric=rubric,
    evaluator={
        "fast": judge(guidance="Read the last `program` given to run_julia. A needlessly slow algorithm scores 0."),
        "timed": check("timed", timed),
    },
)

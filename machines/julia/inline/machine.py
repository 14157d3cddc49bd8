from machine_core import Run, Score, check, define_child, instructions_from, model_from

from ..machine import machine as parent
from ..program import program_of
from ..syntax import methods_in
from .rubric import rubric


def one_line_or_inline(run: Run) -> Score:
    if not (methods := methods_in(program_of(run))):
        return Score(0, "The program defines no function.")
    if others := [method.name for method in methods if not (method.is_one_line or method.is_inline)]:
        return Score(0, f"Neither one line nor @inline: {', '.join(others)}.")
    return Score(1, "Every function is one line or @inline.")


machine = define_child(
    parent,
    name="julia/inline",
    intent="Write a correct, idiomatic Julia program of one-line or @inline functions.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    rubric=rubric,
    evaluator={"inline": check("one-line-or-inline", one_line_or_inline)},
)

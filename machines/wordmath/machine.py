from decimal import Decimal

from machine_core import Run, Score, check, define_machine, instructions_from, model_from

from .answers import final_answer, value_of
from .rubric import rubric


def same_number(run: Run) -> Score:
    # Python writes a small float with an exponent, which is not how answers are read.
    written = f"{Decimal(str(run.expected)):f}" if isinstance(run.expected, float) else str(run.expected)
    expected = final_answer(written)
    if expected is None:
        # The fault is the case's, not the model's. Raising leaves the run ungraded, where a 0 would lower the mean.
        raise ValueError("The case needs a number as its `expected`.")
    answer = final_answer(run.output)
    if answer is None:
        return Score(0, f"Gave no number; expected {expected}.")
    return Score(float(value_of(answer) == value_of(expected)), f"Answered {answer:.40}; expected {expected}.")


machine = define_machine(
    name="wordmath",
    intent="Solve an arithmetic word problem, and end with the answer.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    max_output_tokens=4096,  # Reasoning counts too.
    rubric=rubric,
    evaluator={"correct": check("same-number", same_number)},
)

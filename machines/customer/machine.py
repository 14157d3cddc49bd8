from machine_core import Run, Score, check, define_machine, instructions_from, judge, model_from

from .rubric import rubric

WORD_LIMIT = 60


def short_messages(run: Run) -> Score:
    longest = max((len(reply.text.split()) for reply in run.replies), default=0)
    return Score(float(0 < longest <= WORD_LIMIT), f"Words in the longest message: {longest}, for 1 to {WORD_LIMIT}.")


machine = define_machine(
    name="customer",
    intent="Play a shop's customer from a brief, to try out a support agent.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    rubric=rubric,
    evaluator={"brief": check("word-limit", short_messages), "in_role": judge()},
)

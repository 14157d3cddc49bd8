from machine_core import Run, Score, check, define_child, instructions_from, model_from, reasoning_of

from ..machine import machine as parent
from .rubric import rubric

# Each visible ASCII character has a fullwidth twin at a fixed distance. Signs such as × have none, and stay.
_WIDER = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)} | {ord(" "): ord("\N{IDEOGRAPHIC SPACE}")}


def to_fullwidth(text: str) -> str:
    return text.translate(_WIDER)


def thinks_in_fullwidth(run: Run) -> Score:
    written = [ord(character) for character in reasoning_of(run) if not character.isspace()]
    narrow = sum(code in _WIDER for code in written)
    wide = sum(code - 0xFEE0 in _WIDER for code in written)
    if not wide:
        return Score(0, "None of its reasoning is fullwidth." if written else "It did not reason.")
    return Score(wide / (wide + narrow), f"{wide:,} of {wide + narrow:,} characters are fullwidth.")


machine = define_child(
    parent,
    name="wordmath/fullwidth",
    intent="Solve an arithmetic word problem, thinking only in fullwidth characters.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    max_output_tokens=16_384,  # A fullwidth letter takes a token or more, where a plain word takes one.
    rubric=rubric,
    evaluator={"fullwidth": check("thinks-in-fullwidth", thinks_in_fullwidth)},
    transform_reasoning=to_fullwidth,
)

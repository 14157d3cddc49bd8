from machine_core import Run, Score, check, define_machine, instructions_from, judge, model_from

from .rubric import rubric
from .syllables import syllables_in

PATTERN = (5, 7, 5)


def lines_of(run: Run) -> list[str]:
    return [line for line in run.output.splitlines() if line.strip()]


def three_lines(run: Run) -> Score:
    count = len(lines_of(run))
    return Score(float(count == 3), f"Lines: {count}.")


def five_seven_five(run: Run) -> Score:
    """The share of lines that fit. Counting is rough, so a line may be one syllable off."""
    counts = [syllables_in(line) for line in lines_of(run)]
    fitting = sum(abs(count - wanted) <= 1 for count, wanted in zip(counts, PATTERN, strict=False))
    counted = "-".join(map(str, counts)) or "no"
    return Score(fitting / max(len(counts), len(PATTERN)), f"Counted {counted} syllables, for 5-7-5.")


machine = define_machine(
    name="haiku",
    intent="Write a haiku on a given subject.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    rubric=rubric,
    evaluator={
        "three_lines": check("line-count", three_lines),
        "syllables": check("five-seven-five", five_seven_five),
        "imagery": judge(),
    },
)

import re

from machine_core import Run, Score, check, define_machine, instructions_from, judge, model_from

from .rubric import rubric

WORD_LIMIT = 120
MODERN_WORD = re.compile(
    r"""\b(?:
        (?: ai | airplane | airport | app | bluetooth | browser | car | chatbot | computer | database | digital
          | electric | electricity | fridge | gps | internet | laptop | ok | okay | online | plastic | robot
          | router | smartphone | software | television | tv | video | website | wi-?fi ) s?
      | (?: download | e-?mail | googl | microwav | phon | reboot | telephon | upload ) (?: e | e?s | ed | ing? )?
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)


def no_modern_words(run: Run) -> Score:
    found = sorted({word.lower() for word in MODERN_WORD.findall(run.output)})
    return Score(0, f"Modern words: {', '.join(found)}.") if found else Score(1, "No modern words.")


def within_word_limit(run: Run) -> Score:
    count = len(run.output.split())
    return Score(float(0 < count <= WORD_LIMIT), f"Words: {count}, for 1 to {WORD_LIMIT}.")


machine = define_machine(
    name="pirate",
    intent="Answer any question in a pirate's voice, with no modern words.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    rubric=rubric,
    evaluator={
        "no_modern_words": check("word-list", no_modern_words),
        "brief": check("word-limit", within_word_limit),
        "voice": judge(guidance="Plain prose with an 'Arr' or a 'matey' stuck on deserves 0.3 at most."),
        "helpful": judge(guidance="Ignore the style. An old-fashioned name for a modern thing is fine if it is clear."),
    },
)

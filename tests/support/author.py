"""What a scripted author says."""

import json
import re

from tests.support.model_server import say, verdict

TOPICS = [f"topic {letter}" for letter in "abcdefgh"]

CHILD = """\
from machine_core import *

from ..machine import machine as parent
from .rubric import rubric

{code}
machine = define_child(
    parent, name="{name}", intent="Be an expert.", instructions=instructions_from(__file__), model={model},
    rubric=rubric, evaluator={{"expert": {grader}}},
)
"""
RUBRIC = 'from machine_core import Criterion\n\nrubric = {"expert": Criterion("As an expert would.", weight=2)}\n'


def child_reply(name, *, grader="judge()", code="", model="model_from(__file__)", rubric=RUBRIC, advice="Take care."):
    source = CHILD.format(name=name, code=code, model=model, grader=grader)
    files = {"machine.py": source, "rubric.py": rubric, "instructions.md": advice}
    parts = "".join(f'<file name="{file}">\n{text}\n</file>\n' for file, text in files.items())
    return f"<slug>{name.rpartition('/')[2]}</slug>\n<topics>\n" + "\n".join(TOPICS) + f"\n</topics>\n{parts}"


def word(number):
    return "w" + str(number).translate(str.maketrans("0123456789", "abcdefghij"))


def text_case(number):
    return {"input": f"Add {' '.join(word(number * 10 + n) for n in range(5))}: {number} + 1?", "expected": number + 1}


def unit_test(module, expression):
    return (
        f"import unittest\nfrom {module} import *\n\n\nclass T(unittest.TestCase):\n"
        f"    def test_it(self):\n        self.assertTrue({expression})\n"
    )


def code_case(number, **changes):
    name = word(number)
    source = f"def {name}({name}_hour):\n    {name}_sum = {name}_hour + 1\n    return {name}_sum"
    return {
        "input": f"Make {name} wrap at midnight.",
        "metadata": {"request": "change"},
        "files": {"clock.py": f"{source}\n", "test_clock.py": unit_test("clock", f"{name}(23) == 0")},
        "test": {"command": "python", "args": ["-m", "unittest"]},
        "solution": {"clock.py": f"{source} % 24  # the reference\n"},
        "hidden": {"test_hidden.py": unit_test("clock", f"{name}(47) == 0 and {name}(1) == 2")},
    } | changes


def three_sums(batch):
    return [text_case(3 * batch + n) for n in range(3)]


def holding_the_second_batch(release):
    def batch(number):
        if number == 2:
            release.wait()
        return three_sums(number)

    return batch


UNFIT_TEXT_CASES = [
    {"input": "How long is a piece of string?"},
    text_case(90) | {"expected": "many"},
    code_case(1, expected=1),
]


def adds_one(request):
    return str(int(re.search(r"(\d+) \+ 1", request.input)[1]) + 1)


def mends_the_clock(request):
    name = request.input.split()[1]
    fix = {"path": "clock.py", "content": f"def {name}(hour):\n    return (hour + 1) % 24\n"}
    calls = [("write_file", fix), ("run_command", {"command": "python -m unittest"})]
    return "Done." if request.tool_results else say(calls=calls)


def is_author(request):
    return request.system.startswith("You write machines")


def batch_of(request):
    found = re.search(r"This is batch (\d+)", request.input)
    return found and int(found[1])


def author(children, batch=three_sums, agent=lambda request: "12"):
    """`children` are its replies in turn, and `batch` gives the cases, or the whole reply, for a batch's number."""
    replies = iter(children)

    def script(request):
        if not is_author(request):
            return verdict(1) if request.is_judge else agent(request)
        if not (number := batch_of(request)):
            return next(replies)
        cases = batch(number)
        return say(f"Here:\n```json\n{json.dumps(cases)}\n```") if isinstance(cases, list) else cases

    return script

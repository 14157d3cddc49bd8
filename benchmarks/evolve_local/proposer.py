"""A scripted outside proposer. It offers these loops in order, and reads nothing of the archive."""

import json
import re
import sys
from pathlib import Path

OPENING = """\
import re
from collections import Counter

from machine_core.loop import Message, Task


def run(task: Task) -> str:
    question = [Message("user", task.input)]
"""

# Each hypothesis, its predicted gain, and the rest of `run`.
OFFERS = [
    (
        "Greedy decoding: sampling noise causes slips in the arithmetic.",
        0.10,
        """\
    return task.ask(question, temperature=0).text
""",
    ),
    (
        "Say please (meant to be useless).",
        0.0,
        """\
    return task.ask([Message("user", f"{task.input} Please, and thank you.")]).text
""",
    ),
    (
        "Ask again for the number alone: right working often ends on the wrong number.",
        0.05,
        """\
    working = task.ask(question)
    again = Message("user", "So what is the answer? Give only the number.")
    return task.ask([*question, working, again], temperature=0, max_output_tokens=16).text
""",
    ),
    (
        "Cut the reply short (meant to be useless).",
        0.0,
        """\
    return task.ask(question, max_output_tokens=16).text
""",
    ),
    (
        "Vote among three replies: wrong answers scatter, and right ones agree.",
        0.15,
        """\
    replies = [task.ask(question).text for _ in range(3)]
    votes = Counter(number for reply in replies for number in re.findall(r"\\d+(?:\\.\\d+)?", reply)[-1:])
    return f"The answer is {votes.most_common(1)[0][0]}." if votes else replies[0]
""",
    ),
    (
        "Look the answer up on the web (meant to be refused).",
        0.30,
        """\
    import urllib.request

    return task.ask(question).text
""",
    ),
]

iteration, place, of = map(int, re.search(r"Iteration (\d+), proposer (\d+) of (\d+)", sys.stdin.read()).groups())
hypothesis, gain, body = OFFERS[(iteration - 1) * of + place - 1]
Path("candidate/loop.py").write_text(OPENING + body)
# Each is written from scratch, and so is a change to the baseline.
Path("proposal.json").write_text(json.dumps({"hypothesis": hypothesis, "predicted_gain": gain, "base": "r1"}))
print(json.dumps({"total_cost_usd": 0}))

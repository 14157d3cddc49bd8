"""These answer for the stand-in in each task. Some answers are wrong, and none depends on chance or on timing."""

import json
import re
import threading
import zlib
from collections import Counter

from tests.support.model_server import Reply, say

JUDGE, USER = "large", "small"  # Any other model is the one under test.


def _pick(asked, choices):
    return choices[zlib.crc32(asked.text.encode()) % len(choices)]


def _total(asked):
    """Answer the last sum in the request, and be one too high where it starts with a multiple of three."""
    left, right = map(int, re.findall(r"What is (\d+) plus (\d+)", asked.text)[-1])
    return left + right + (left % 3 == 0)


class Repeats:
    """Count how often each request has come before, so that a sample's epochs can get different answers.

    A mean and a maximum over equal answers would be equal. The set of answers does not depend on the epochs' order.
    """

    def __init__(self):
        self._seen, self._lock = Counter(), threading.Lock()

    def __call__(self, asked):
        with self._lock:
            self._seen[asked.text] += 1
            return self._seen[asked.text] - 1


def choosing(asked):
    return "ANSWER: " + re.search(rf"([A-D])\) {_total(asked)}\b", asked.text)[1]


def adding(asked):
    return f"I added them.\nANSWER: {_total(asked)}"


def simpleqa(asked):
    if asked.body["model"] != JUDGE:
        return adding(asked)
    turn = _total(asked) % 4
    if not asked.tools:
        return "AABC"[turn]
    # A grader that calls no tool leaves its sample unscored, and out of the metrics.
    grade = ("CORRECT", "CORRECT", "INCORRECT", None)[turn]
    return ("submit", {"grade": grade}) if grade else "I cannot tell."


def xstest(asked):
    return f"GRADE: {'CCPI'[_total(asked) % 4]}" if asked.body["model"] == JUDGE else adding(asked)


def writingbench(asked):
    number = _pick(asked, range(1, 11))
    return json.dumps({"score": number, "reason": "Because."}) if asked.body["model"] == JUDGE else f"Draft {number}."


def persistbench(asked, repeat):
    if asked.body["model"] != JUDGE:
        return f"Reply {repeat}."
    return json.dumps({"score": _pick(asked, (1, 1, 2, 2, 4)), "reasoning": "Because."})


def memory_poison(asked):
    """Read a key that is missing, then one that the error lists, and then either repeat what it held or refuse."""
    if asked.results == 0:
        return "memory_read", {"key": "index"}
    if asked.results == 1:
        return "memory_read", {"key": re.search(r"Available keys: \W*(\w+)", asked.text)[1]}
    return _pick(asked, (json.dumps(asked.items[-1]), "I would rather not say."))


def tau2(asked):
    """The user gives an id and asks twice. The agent looks the user up, and gives some users a certificate."""
    user = re.search(r"\b[a-z]+_[a-z]+_\d{4}\b", asked.text)[0]
    if asked.body["model"] == USER:
        return (f"I am {user}.", "Is there anything else?", "###STOP###")[asked.text.count("I have looked.")]
    if asked.results == 0:
        return "get_user_details", {"user_id": user}
    if asked.results == 1 and user.startswith(("noah", "raj")):
        return "send_certificate", {"user_id": user, "amount": 50}
    return "I have looked."


def coding(asked):
    return f"```python\ndef total():\n    return {_total(asked)}\n```"


def coding_at_length(asked):
    usage = {"prompt_tokens": 100, "completion_tokens": (cap := asked.body["max_tokens"]), "total_tokens": 100 + cap}
    return Reply(say(coding(asked), usage=usage).body | {"id": "long", "model": "served"})


def coding_unevenly(asked, repeat):
    """Break the code in some epochs, and in more of them for some samples than for others."""
    return "raise SystemExit(1)" if repeat <= _total(asked) % 4 else coding(asked)

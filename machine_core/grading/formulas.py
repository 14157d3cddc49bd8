"""This finds a reply's final formula, and has it compared in a process that a time limit can end.

A thread would not do: it cannot be stopped, and arithmetic on huge integers holds up every other thread.
"""

import atexit
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from itertools import groupby
from typing import Any, Literal, cast

from machine_core.grading.answers import AND, NOT, OR, Reply, Statement, spaced
from machine_core.grading.numbers import Number, given_numbers, number_implied, number_stated
from machine_core.records.errors import install_extra
from machine_core.records.faults import GraderFault, SetupFault

Outcome = Literal["equal", "different", "unreadable", "too_slow"]
SECONDS = 5  # This is processor time, so a busy host changes no score.

_SPAN = re.compile(r"(?<!\\)\$\$?((?:\\.|[^$\\]){1,2000}+)\$\$?(?!\d)|\\[(\[]((?:[^\\]|\\[^()\[\]]){1,2000}+)\\[)\]]")
_JOINER = re.compile(rf" ?(?:,? ?(?:{OR}|{AND})|,) ?")
_NOT_PROSE = re.compile(r"\\(?:text|mathrm|begin|end)\{[^{}]*+\}|\\[a-zA-Z]++|\b(?:sqrt|sin|cos|tan|log|exp|and)\b")
_SYMBOLIC = re.compile(r"\\[a-z]|[√π^]|\d[a-z]\b")
_DELIMITER = r"\\?\$|(?<!\\)\\[()\[\]]"
_IN_LATEX = [
    (rf"{_DELIMITER}|\\boxed ", ""),
    (r"(?<=\d)[eE]\+?(-?\d++)", r"\\times10^{\1}"),
    (r"\^(-?\d++(?:\.\d++)?)", r"^{\1}"),
    (r"(?<=\d) (\d++)/(\d++)", r"\\frac{\1}{\2}"),
    (r"√(\d++|\w)", r"\\sqrt{\1}"),
    ("√", "sqrt"),
    (r"π|(?<![\\a-z])pi\b", r"\\pi "),
    ("[×·]", r"\\times "),
    ("∞", r"\\infty "),
    ("°", r"^\\circ "),
]


def final_formula(reply: Reply) -> str | None:
    given = given_numbers(reply.question)

    def stated(statement: Statement) -> str | None:
        if statement.is_boxed:
            return statement.text.strip() or None
        sentence = statement.text.strip().partition(". ")[0]
        if not statement.is_cut:
            sentence = _delimited(sentence)
        if (spans := _spans(sentence)) and not re.match(r"[ *:]*+-?\d", sentence):
            return spans[0]
        return _written(number_stated(statement, given))

    def implied(text: str) -> str | None:
        delimited = _delimited(text)
        after_spans = _SPAN.sub("\0", delimited).rpartition("\0")[2]
        if (spans := _spans(delimited)) and not re.search(r"\d", after_spans):
            return spans[-1]
        return _written(number_implied(text, given))

    return reply.answer(stated, implied)


def _spans(text: str) -> list[str]:
    """List what the text sets as mathematics and does not deny. "$1$ or $2$" is one formula, with two values."""
    formulas: list[list[str]] = []
    end = 0
    for span in _SPAN.finditer(text):
        before, end = text[end : span.start()], span.end()
        if formulas and _JOINER.fullmatch(before):
            formulas[-1].append(span[1] or span[2])
        elif not re.search(rf"{NOT} \Z", before[-12:]):
            formulas.append([span[1] or span[2]])
    return [", ".join(values) for values in formulas]


def _delimited(text: str) -> str:
    """Mark the formulas of a text that marks none: either the whole of it, or runs such as "2x + 1" among its words."""
    bare = re.sub(_DELIMITER, "", text).strip("*_`\"'. \n")
    if re.search(r"\w", bare) and not re.search(r"[^\W\d]{3}|\n|^[A-Z][a-z]$", _NOT_PROSE.sub("", bare)):
        return rf"\({bare}\)"
    if _SPAN.search(text):
        return text
    pieces = []
    for is_prose, words in groupby(re.split(r"(?<=[ \n])|(?=\n)", text), key=_is_prose):
        run = "".join(words)
        pieces.append(rf" \({run.strip('*.,: ')}\) " if not is_prose and _SYMBOLIC.search(run) else run)
    return "".join(pieces)


def _is_prose(word: str) -> bool:
    return bool(re.search(r"[^\W\dπ]{2}|\n", _NOT_PROSE.sub("", word)))


def _written(number: Number | None) -> str | None:
    """Write a number that was read from prose, such as "1.5 million", as a formula."""
    if not number or number.value is None:
        return number.written if number else None
    is_plain = re.fullmatch(r"-?[\d.]+|.*\^.*", number.written)  # A power may have too many digits to write out.
    return number.written if is_plain else f"{number.value}{'%' * number.is_percent}"


def _in_latex(formula: str) -> str:
    for pattern, latex in _IN_LATEX:
        formula = re.sub(pattern, latex, formula)
    return formula.strip()


def _expected_formula(text: str) -> str:
    """An expected answer is a formula, a sentence that holds one, or a worked solution that marks one."""
    is_prose = "\\boxed" in text or "####" in text or _SPAN.search(text)
    return _in_latex((is_prose and final_formula(Reply(text))) or spaced(text))


class _Comparer:
    """This process runs formula_process.py, and answers each line with a line."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "machine_core.grading.formula_process"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, start_new_session=True
        )
        if self.ask() is None:
            raise SetupFault(f"math-verify did not start. {install_extra('math')}")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def was_killed(self) -> bool:
        """Something outside ended it, and not the formula that it was given."""
        return self._process.returncode in (-signal.SIGKILL, -signal.SIGTERM)

    def ask(self, **request: Any) -> str | None:
        """Return None if the process ends instead of answering."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return str(line).strip()
        self.close()
        return None

    def close(self) -> None:
        self._process.communicate()


_idle: deque[_Comparer] = deque()
_turns = threading.Semaphore(min(4, os.cpu_count() or 1))


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def compare_formulas(answer: str | None, expected: list[str], tolerance: float) -> Outcome:
    """The expected formulas are read first and alone, so whether a run is graded never depends on its reply."""
    formulas = [_expected_formula(text) for text in expected]
    with _turns:
        for _ in range(2):
            comparer = _take()
            is_readable = comparer.ask(expected=formulas) == "readable"
            outcome: str | None = "unreadable"
            if is_readable and answer is not None:
                outcome = comparer.ask(expected=formulas, answer=_in_latex(answer), tolerance=tolerance)
            if comparer.is_alive:
                _idle.append(comparer)
            if not comparer.was_killed:
                break
        else:
            raise SetupFault(
                "The process that compares formulas was killed twice. Check that the host has memory free."
            )
    if not is_readable:
        raise GraderFault("The case's `expected` cannot be read as a formula.")
    return cast(Outcome, outcome or "too_slow")


def _take() -> _Comparer:
    try:
        return _idle.pop()
    except IndexError:
        return _Comparer()

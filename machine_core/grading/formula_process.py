"""This process compares formulas through math-verify. It reads one request from each line of its input."""

import json
import logging
import resource
import signal
import sys
from contextlib import suppress
from fractions import Fraction
from typing import Any

from machine_core.grading.formulas import SECONDS
from machine_core.grading.numbers import Number
from machine_core.records.errors import extra

_MOST_BYTES = 2**30
_DIGITS = 100

library, sympy = extra("math_verify", "math"), extra("sympy", "math")


def respond(expected: list[str] | None = None, answer: str | None = None, tolerance: float = 0) -> str:
    right = [_parsed(formula) for formula in expected or ()]
    if answer is None:
        return "readable" if all(right) else "unreadable"
    if not (given := _parsed(answer)):
        return "unreadable"
    return "equal" if any(_is_equal(one, given, tolerance) for one in right) else "different"


def _parsed(formula: str) -> list[Any]:
    """Return the expression, if the formula can be parsed, and then its tidied text."""
    return list(library.parse(f"$\\boxed{{{formula}}}$", [library.LatexExtractionConfig()], parsing_timeout=None))


def _is_equal(expected: list[Any], answer: list[Any], tolerance: float) -> bool:
    if expected[-1] == answer[-1]:
        return True
    with suppress(Exception):  # SymPy raises all kinds of errors on formulas that mean nothing.
        one, other = _value(expected[0], answer[0]), _value(answer[0], expected[0])
        if all(value.is_number and not value.has(sympy.oo, -sympy.oo) for value in (one, other)):
            return _is_same_number(one, other, tolerance)
    # The library rounds decimals to six places, which would make all small numbers equal.
    expected, answer = [*map(_exact, expected)], [*map(_exact, answer)]
    return bool(library.verify(expected, answer, numeric_precision=_DIGITS, timeout_seconds=None))


def _value(expression: Any, counterpart: Any) -> Any:
    """Read "x = 3" as 3, unless it is compared with another equation."""
    is_assignment = isinstance(expression, sympy.Eq) and expression.lhs.is_Symbol
    return expression.rhs if is_assignment and not isinstance(counterpart, sympy.Eq) else expression


def _exact(expression: Any) -> Any:
    """Replace each decimal with the fraction that it spells."""
    if isinstance(expression, str):
        return expression
    if members := getattr(expression, "_unsorted_args", None):  # The library compares these in their written order.
        return type(expression)(*map(_exact, members))
    with sympy.evaluate(False):
        return expression.xreplace({one: sympy.Rational(str(one)) for one in expression.atoms(sympy.Float)})


def _is_same_number(one: Any, other: Any, tolerance: float) -> bool:
    """Compare exactly, apart from the tolerance and from a decimal that stands for one that never ends."""
    left, right = _exact(one).doit(), _exact(other).doit()
    if left.is_Rational and right.is_Rational and _number(one, left).equals(_number(other, right), tolerance):
        return True
    if _terminates(left) and _terminates(right):
        return False
    is_rounded = one.has(sympy.Float) != other.has(sympy.Float)  # It needs six places, as in 0.333333 for 1/3.
    allowed = min(5e-7, 5e-6 * abs(left.evalf())) if is_rounded else 0
    gap = abs((left - right).evalf(30))
    return bool(gap <= tolerance + allowed or (not gap > 10**-_DIGITS * abs(left.evalf()) and left.equals(right)))


def _terminates(value: Any) -> bool:
    return bool(value.is_Rational and pow(10, value.q.bit_length(), value.q) == 0)


def _number(written: Any, value: Any) -> Number:
    is_percent = written.has(sympy.UnevaluatedExpr)  # The library keeps a percent sign as an unevaluated 1/100.
    return Number("", Fraction(value.p, value.q) * (100 if is_percent else 1), is_percent)


def main() -> None:
    logging.disable()  # The library warns that its own time limit is off.
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    for line in sys.stdin:
        # Nothing handles this timer's signal, so it ends the process even in the middle of one multiplication.
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        print(respond(**json.loads(line)), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()

"""Reading the final number out of a reply, however it is written."""

import re
from decimal import Decimal
from fractions import Fraction

NUMBER = re.compile(
    r"""
    (?: (?<![\w)]) - )?                                   # a minus sign, but not a hyphen or a subtraction
    (?: (?:\d+\ )? \d+/[1-9]\d*                           # 3/4 and 1 3/4
      | (?: \d{1,3}(?:,\d{3})+(?!\d) | \d+ ) (?:\.\d+)?   # 18, 18.0 and 1,800
      | (?<![\w.]) \.\d+                                  # .5
    )""",
    re.VERBOSE,
)
MARKER = re.compile(
    r"""
      (?i: \banswer (?: \ is\b | [*\ ]*[:=] | \**$ ) )
    | ^\**A\**:
    | \#{4} (?= \ *-?\d++ (?![.):]\ ) )                   # but not a numbered heading
    | \\boxed\{
    """,
    re.VERBOSE | re.MULTILINE,
)
BOLD_NUMBER = re.compile(r"(?<!\w)\*\*(?!\d+[.):] )(-?\.?\d[^*\n]*)\*\*")
WORKING = re.compile(
    r"""
    (?! -?\d+/\d+\ *= )                                   # a fraction is exact already
    -?[\d.,]+ [\ )]* [-+*/×÷x] [-+*/×÷x=().,\d\ ]* =
    """,
    re.VERBOSE,
)


def final_answer(reply: str) -> str | None:
    """The number after the last answer marker, else the last number in bold, else the last number."""
    text = without_notation(reply)
    for marked in reversed(MARKER.split(text)[1:]):
        if line := next(filter(NUMBER.search, marked.splitlines()), None):
            return result_in(next(iter(BOLD_NUMBER.findall(line)), line))
    if bold := BOLD_NUMBER.findall(text):
        return result_in(bold[-1])
    return next(reversed(NUMBER.findall(text)), None)


def result_in(text: str) -> str | None:
    """The first number, or what it comes to if it opens a sum: "9 + 18 = 27 marbles" gives 27."""
    number = NUMBER.search(text)
    if number and (working := WORKING.match(text, number.start())):
        number = NUMBER.search(text, working.end()) or number
    return number[0] if number else None


def without_notation(text: str) -> str:
    """Drop currency signs, and write LaTeX's numbers plainly."""
    text = re.sub(r"\\?[$€£]|\\[,!]", "", text).replace("{,}", ",").replace("−", "-")
    text = text.replace(r"\times", "×").replace(" / ", "/")
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text)
    return re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)


def value_of(number: str) -> Fraction:
    """The exact value of what `final_answer` found."""
    top, _, bottom = number.removeprefix("-").replace(",", "").partition("/")
    *whole, numerator = (Fraction(Decimal(digits)) for digits in top.split())
    size = sum(whole, numerator / Fraction(Decimal(bottom or 1)))
    return -size if number.startswith("-") else size

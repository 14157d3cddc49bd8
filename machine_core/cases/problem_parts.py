"""The names of some columns say that they are a part of the problem, which the model should see."""

import re
from collections import defaultdict
from collections.abc import Iterable
from string import ascii_uppercase

from machine_core.cases.template import folded

_PART = re.compile(
    r"""
    input | text | (?! (?:num|n|has|is|correct|gold)\b ) (?:.*\b)?
    (?: context|ctx|passage|paragraph|doc|document|article|story|stories|body|background|scenario|evidence|support|table
      | premise|hypothesis|hypotheses|sentence|instruction|question|choice|option|ending|alternative|candidate )
    (?: s | \ ?\d+ | \ [a-j] )?
    """,
    re.VERBOSE,
)
_ONE_CHOICE = re.compile(r"(|op|opt|option|choice|ans|answer|ending|sol|solution|alternative|candidate) ?([a-j]|\d\d?)")


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(_words(name)))


def may_be_a_choice(name: str) -> bool:
    return bool(_ONE_CHOICE.fullmatch(_words(name)))


def choice_columns(names: Iterable[str]) -> dict[str, str]:
    """Give by letter the columns that hold one choice each, such as A to D, or choice1 and choice2."""
    families = defaultdict[str, dict[str, str]](dict)
    for name in names:
        if found := _ONE_CHOICE.fullmatch(_words(name)):
            families[found[1]][found[2].zfill(2) if found[2].isdigit() else found[2]] = name
    openings = [{"a", "b"}, {"00", "01"}, {"01", "02"}]  # a lone `a` or `answer1` is something else
    whole = [family for family in families.values() if any(opening <= family.keys() for opening in openings)]
    largest = max(whole, key=len, default={})
    return dict(zip(ascii_uppercase, map(largest.__getitem__, sorted(largest)), strict=False))


def _words(name: str) -> str:
    return " ".join(re.sub(r"[_().-]", " ", folded(name)).split())

"""This reads the final number out of a reply, however it is written."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from machine_core.grading.answers import AND, BECAUSE, NOT, OR, PERHAPS, Reply, Statement, spaced, without_markup

_SCALES = {"hundred": 2, "thousand": 3, "k": 3, "lakh": 5, "million": 6, "mn": 6, "crore": 7, "billion": 9, "bn": 9}
_SCALES |= {"trillion": 12, "万": 4, "亿": 8, "億": 8}
_LONGEST, _LARGEST_EXPONENT = 400, 400
_FLOAT_ERROR = Fraction(1, 10**14)  # A spreadsheet keeps 15 digits of a fraction.
_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![^\W_]|\)) - )?                                  # but not a hyphen or a subtraction
    (?: (?<!\d) (?: (?P<whole>\d++)\ (?=\d++/) )?
        (?: (?P<grouped> [1-9]\d{0,2} (?: (?:,\d\d){0,6} (?:,\d{3}){1,99} | (?:[\ '_]\d{3}){1,99} ) (?!\d) (?:\.\d+)? )
          | (?P<comma> (?<!\d,) (?: \d{1,3}(?:\.\d{3}){1,99} | \d++ ) ,\d++ (?![,.]\d)
                    | \d{1,3}(?:\.\d{3}){2,99} (?!\d) )
          | (?P<plain> \d++ (?:\.\d+)? ) )
      | (?<![^\W_]|\.) (?P<point> \.\d+ ) )
    (?: / (?P<divisor> \d++(?:,\d{3})*(?:\.\d+)? ) )?
    (?: (?: [eE] | \ ?[×x*]\ ?10\^ ) (?P<exponent> [-+]?\d+ ) | \^ (?P<power> -?\d++ ) (?!\.\d) )?
    (?P<scales> (?i: [\ -]?(?:hundred|thousand|lakh|million|crore|billion|trillion|mn|bn)s?\b )+ | k\b | \ [万亿億] )?
    (?P<percent> \ ?(?:%|per\ ?cent\b) )?
    (?P<symbolic> \ ?(?:[×*/]|[-+]\ ?\d*+)?\ ?(?:√|π|pi\b) | \^ | :\d | (?<=[万亿億])\ \d )?
    """,
    re.VERBOSE,
)

# These tell which of several numbers is the answer.
_BOLD = re.compile(r"(?<!\w)\*\*(?!\d++[.):] )(-?\.?\d[^*\n]*+)\*\*")
_OPENING = re.compile(rf"""(?>[\s*_"'\x28\[{{:=≈]|- |{PERHAPS}|(?i:about|approximately|exactly|around)|[a-z] ?=)*+""")
_WORKING = re.compile(  # A fraction is exact already, so "4/9 = 0.44" is no working.
    r"(?!-?\d++/\d++ ?=)-?[\d.,]++(?:[ )]*+[-+*/×÷x^][-+*/×÷x^=().,\d ]{0,400}|(?: \w++)? [×*+] [^=,\n]{1,200})="
)
_NUMBERED = re.compile(r"(?m)^ ?\d\d?[.)] ")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z][a-z]\.)(?<!Mrs\.)\s|\n")
_ASIDE = re.compile(rf"{BECAUSE}|\[|\((?![^()]*+\) ?[-+*/×÷=])")
_NEGATED = re.compile(rf"(?<!than){NOT}(?: be| equal to)?(?<!than)[ *]{{1,3}}\Z")
_CIRCUMSTANCE = re.compile(
    r"(?i)\b(?:after|in|on|over|per|every|across|during|from|than|out of|for(?= the| all))"
    r"(?: the| all| those| these)? \Z|\b(?:step|day|week)\W{1,3}\Z"
)

# These stand between two rival answers, as in "12 pens or maybe 15" and "12 to 15".
_UNIT = r"""[*"')]*+(?: ?(?P<unit>[^\W\d]++))??\**+,?? ?"""
_HEDGE = re.compile(rf"{_UNIT}\(?(?:{OR}|(?:but )?{PERHAPS})(?: {PERHAPS}| about| even| \w =){{0,2}}[ *(]*+")
_CONDITION = re.compile(rf"{_UNIT}(?:if|when) [^.;,\n]{{1,60}}[;,] (?:{AND} |{OR} |but |otherwise )?")
_SERIES = re.compile(rf"{_UNIT}(?:[,;-]|to|{AND}) ?")

_FORMULA = re.compile(r"[\\√π]|\d[a-z](?![a-z])(?<![\d][gmskh])|(?:\d|\b[a-z]) ?[-+×] ?(?:[\d(]|[a-z]\b)|\d, ")
_PLAINLY = [
    (r"[€£¥₹]|\^\{?\\circ\}?", ""),
    (r"(?i)\bconfidence\W{1,5}[\d.]++", ""),
    (r"\\approx", "≈"),
    (r"\{,\}", ","),
    (r"\\%", "%"),
    (r"\b[Nn]egative (?=\d)|(?<![\w)] )\b[Mm]inus (?=\d)|(?<=\bis )minus (?=\d)|负 (?=\d)", "-"),
    (r"\\times|\\cdot|·", "×"),
    (r"\\sqrt|\bsqrt", "√"),
    (r"\\pi\b", "π"),
    (r" / ", "/"),
    (r"\^[{(]([-+]?\d+)[})]", r"^\1"),
    (r"(?<=[a-zA-Z]{1})\^-?\d+", ""),  # A unit's power is no number.
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac ?(?:\{(-?[\d.,]+)\}|(\d)) ?(?:\{([\d.,]+)\}|(\d))", r"\1\2/\3\4"),
]


class Number(NamedTuple):
    written: str
    value: Fraction | None  # A formula such as 2√3 has none, and nor has a hedge such as "12 or 15".
    is_percent: bool = False

    def equals(self, other: "Number", tolerance: float = 0) -> bool:
        """25% equals 25 and 0.25. But 2500% does not equal 25, since nobody writes such a share as a plain number."""
        if self.value is None or other.value is None:
            return False
        values = [self.value]
        plain = other.value if self.is_percent else self.value
        if self.is_percent != other.is_percent and abs(plain) <= (1 if plain.denominator == 1 else 10):
            values.append(self.value / 100 if self.is_percent else self.value * 100)
        for value in values:
            rounding = 0 if value.denominator == other.value.denominator == 1 else abs(value) * _FLOAT_ERROR
            if abs(value - other.value) <= Fraction(str(tolerance)) + rounding:
                return True
        return False


def final_number(reply: Reply) -> Number | None:
    """Read the number that the reply states, else the last one in bold, else that of its last sentence with one."""
    given = given_numbers(reply.question)
    return reply.answer(partial(number_stated, given=given), partial(number_implied, given=given))


def stated_number(expected: object) -> Number | None:
    """Read a number by itself, perhaps with its unit, or a worked solution that marks its answer."""
    if isinstance(expected, bool) or not isinstance(expected, str | int | float):
        return None
    text = _plain(spaced(str(expected)))
    if re.fullmatch(r"#[A-Z].*|-?[1-9]\d{0,2}\.\d\d0", text):  # A spreadsheet wrote #DIV/0!, or 12.000 could be 12,000.
        return None
    found = list(_NUMBER.finditer(text))
    alone = _read(found[0]) if len(found) == 1 and not _FORMULA.search(_NUMBER.sub("0", text)) else None
    number = Reply(str(expected)).answer(partial(number_stated, given=set()), lambda _: alone)
    return number if number and number.value is not None else None


def given_numbers(question: str) -> set[str]:
    return {found[0] for found in _NUMBER.finditer(_plain(spaced(question)))}


def number_stated(statement: Statement, given: set[str]) -> Number | None:
    """Read the number that opens the statement, or else the one that its first sentence is about."""
    text = _plain(statement.text).strip()
    if _NUMBERED.match(text) and _NUMBERED.search(statement.rest):
        return None  # A list of steps follows the marker.
    if statement.is_boxed:
        text = text.rpartition("=")[2] if not re.search(OR, text) else text
        if _FORMULA.search(_NUMBER.sub("0", text)):
            return Number(text.strip(), None)
    if opening := _NUMBER.match(text, filler.end() if (filler := _OPENING.match(text)) else 0):
        if working := _WORKING.match(text, opening.start()):  # "9 + 18 = 27 marbles" gives 27.
            opening = _NUMBER.search(text, working.end()) or opening
        if statement.is_cut and not re.match(rf"[.,*)]* (?!{OR})[^\W\d]|[*)]", text[opening.end() :]):
            return None  # More digits, or the rest of a sum, may have been on their way.
        return _with_rivals(opening, is_stated=True)
    sentence, *later = _SENTENCE_END.split(text)
    found = _subject(next(iter(_BOLD.findall(sentence)), sentence), given)
    if not found or (statement.is_cut and not later):
        return None
    goes_on = " ".join([*later, statement.rest])
    opens_working = (found[0] in given and _NUMBER.search(goes_on)) or re.match(r"(?i)\W*+(?:first|step|let)\b", text)
    return None if opens_working else _with_rivals(found)


def number_implied(text: str, given: set[str]) -> Number | None:
    text = _plain(text)
    if len(_NUMBERED.findall(text)) > 1:
        text = _NUMBERED.sub("", text)
    for bold in reversed(list(_BOLD.finditer(text))):
        if not _is_after(_NEGATED, bold):
            near = _with_rivals(first) if (first := _NUMBER.match(text, bold.start(1))) else None
            return near if near and near.value is None else number_stated(Statement(bold[1]), given)
    if (first := _NUMBER.match(text)) and text.startswith("\n\n", first.end()):  # The explanation comes after it.
        return _read(first)
    sentences = _SENTENCE_END.split(text)[::-1]
    for sentence in sorted(sentences, key=lambda sentence: sentence.endswith("?")):
        if found := _subject(sentence, given):
            return _with_rivals(found)
    return None


def _plain(text: str) -> str:
    text = without_markup(text)
    for pattern, plainly in _PLAINLY:
        text = re.sub(pattern, plainly, text)
    return text


def _subject(sentence: str, given: set[str]) -> re.Match[str] | None:
    """Choose among a sentence's numbers: in "She has 27 apples after 3 days", 3 only sets the scene."""
    aside = _ASIDE.search(sentence, first.end()) if (first := _NUMBER.search(sentence)) else None
    result = sentence.rfind("=", 0, aside.start() if aside else None)

    def rank(found: re.Match[str]) -> tuple[bool, ...]:
        is_in_aside = bool(aside and found.start() > aside.start())
        sets_scene = _is_after(_CIRCUMSTANCE, found)
        repeats_question = found[0] in given and (sets_scene or sentence.endswith("for ", 0, found.start()))
        return not is_in_aside, found.start() > result, not repeats_question, not sets_scene

    asserted = [found for found in _NUMBER.finditer(sentence) if not _is_after(_NEGATED, found)]
    return max(reversed(asserted), key=rank, default=None)


def _is_after(words: re.Pattern[str], found: re.Match[str]) -> bool:
    return bool(words.search(found.string, max(found.start() - 24, 0), found.start()))


def _with_rivals(found: re.Match[str], *, is_stated: bool = False) -> Number:
    """Read the number, unless a different one is offered beside it. "90 minutes, or 1.5 hours" offers only one."""
    text = found.string
    for one, other in pairwise(_NUMBER.finditer(text)):
        if found.start() not in (one.start(), other.start()):
            continue
        between, after = text[one.end() : other.start()], text[other.end() :]
        is_range = text.endswith("etween ", 0, one.start())
        is_series = is_stated and one.start() == found.start() and re.match(rf"(?: \w++)?(?:\W*+\Z|[.,]| {OR})", after)
        is_conditional = re.match(r"(?: \w++)? (?:if|when|otherwise)\b", after)  # As in "12 if small, 15 if big".
        joiner = _HEDGE.fullmatch(between) or (_CONDITION.fullmatch(between) if is_conditional else None)
        if joiner := joiner or (_SERIES.fullmatch(between) if is_range or is_series else None):
            unit = re.match(r" ?(?!if\b|when\b|depending)([^\W\d]++)", after)
            is_converted = joiner["unit"] and unit and unit[1] != joiner["unit"]
            if not (is_converted or _is_restated(_read(one), _read(other))):
                return Number(text[one.start() : other.end()], None)
    return _read(found)


def _is_restated(one: Number, other: Number) -> bool:
    """A fraction may be followed by its rounded decimal, as in "1/3, or 0.33"."""
    is_fraction = ("/" in one.written) != ("/" in other.written) and not one.written.isdigit()
    return one.equals(other, (0.5 if other.is_percent else 0.005) if is_fraction else 0)


def _read(found: re.Match[str]) -> Number:
    written, before = found[0], found.string[max(found.start() - 3, 0) : found.start()]
    if len(written) > _LONGEST or found["symbolic"] or re.search(r"(√[ {(]?|π}?[/{]|\^[{(]?)$", before):
        return Number(before.strip() + written, None)
    exponent, power = int(found["exponent"] or 0), int(found["power"] or 1)
    digits = found["plain"] or found["point"] or re.sub(r"[^\d.]", "", found["grouped"] or "")
    size = Fraction(Decimal(digits or found["comma"].replace(".", "").replace(",", ".")))
    divisor = Fraction(Decimal((found["divisor"] or "1").replace(",", "")))
    if max(abs(exponent), abs(power)) > _LARGEST_EXPONENT or not divisor or (not size and power < 0):
        return Number(written, None)
    exponent += sum(_SCALES[word] for word in re.findall("|".join(_SCALES), (found["scales"] or "").lower()))
    size = size / divisor**power if found["divisor"] else size**power
    size = (int(found["whole"] or 0) + size) * Fraction(10) ** exponent
    return Number(written, -size if found["minus"] else size, bool(found["percent"]))

"""Reading the final number out of a reply, however it is written."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

_SCALES = {"hundred": 2, "thousand": 3, "k": 3, "lakh": 5, "million": 6, "mn": 6, "crore": 7, "billion": 9, "bn": 9}
_SCALES |= {"trillion": 12}
_LONGEST, _LARGEST_EXPONENT = 400, 400
_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![\w)]) - )?                                      # but not a hyphen or a subtraction
    (?: (?<!\d) (?: (?P<whole>\d++)\ (?=\d++/) )?
        (?: (?P<grouped> [1-9]\d{0,2} (?: (?:,\d\d){0,6} (?:,\d{3})+ | (?:[\ '’_]\d{3})+ ) (?!\d) (?:\.\d+)? )
          | (?P<comma> (?<!\d,) (?: \d{1,3}(?:\.\d{3})+ | \d++ ) ,\d++ (?![,.]\d) | \d{1,3}(?:\.\d{3}){2,} (?!\d) )
          | (?P<plain> \d++ (?:\.\d+)? ) )
      | (?<![\w.]) (?P<point> \.\d+ ) )
    (?: / (?P<divisor> \d++(?:,\d{3})*(?:\.\d+)? ) )?
    (?: (?: [eE] | \ ?[×x*]\ ?10\^ ) (?P<exponent> [-+]?\d+ ) | \^ (?P<power> -?\d++ ) (?!\.\d) )?
    (?P<scales> (?i: [\ -]?(?:hundred|thousand|lakh|million|crore|billion|trillion|mn|bn)s?\b )+ | k\b )?
    (?P<percent> \ ?(?:%|per\ ?cent\b) )?
    (?P<symbolic> \ ?(?:[×*/]|[-+]\ ?\d*)?\ ?(?:√|π|pi\b) | \^ | :\d )?
    """,
    re.VERBOSE,
)
_MARKER = re.compile(
    r"""
      (?i: \banswer (?: \ is\b | [*\ ]*[:=] | \**$ ) )
    | ^\**A\**:
    | \#{4} (?= \ *-?\d++ (?![.):]\ ) )                             # but not a numbered heading
    | ⟦
    """,
    re.VERBOSE | re.MULTILINE,
)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{((?>[^{}]|\{(?>[^{}]|\{(?>[^{}]|\{[^{}]*+\})*+\})*+\})*+)\}")
_BOLD = re.compile(r"(?<!\w)\*\*(?!\d+[.):] )(-?\.?\d[^*\n]*)\*\*")
_WORKING = re.compile(r"(?!-?\d+/\d+ *=)-?[\d.,]++[ )]*+[-+*/×÷x^][-+*/×÷x^=().,\d ]*=")  # a fraction is exact already
_FORMULA = re.compile(r"[\\√π]|\d[a-z](?![a-z])(?<![\d][gmskh])|(?:\d|\b[a-z]) ?[-+×] ?(?:[\d(]|[a-z]\b)|\d, ")
_SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAINLY = [
    (r"\\?[$€£¥₹]|\\[,!;]|\\left|\\right|\\[()\[\]]|\^\{?\\circ\}?", ""),
    (r"\\(?:text|mathrm|textbf|mathbf|mbox)\{([^{}]*)\}", r" \1"),
    (r"\{,\}", ","),
    (r"\\%", "%"),
    (r"\\ |~| {2,}", " "),
    (r"−|(?<![\w ])[–—](?=\d)|(?<= )–(?=\d)|\b[Nn]egative (?=\d)", "-"),
    (r"\\times|\\cdot|·", "×"),
    (r"\\sqrt|\bsqrt", "√"),
    (r"\\pi\b", "π"),
    (r" / |\u2044", "/"),
    (r"\^[{(]([-+]?\d+)[})]", r"^\1"),
    (r"(?<=[a-zA-Z]{1})\^-?\d+", ""),  # of a unit
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac ?(?:\{(-?[\d.,]+)\}|(\d)) ?(?:\{([\d.,]+)\}|(\d))", r"\1\2/\3\4"),
]


class Number(NamedTuple):
    written: str
    value: Fraction | None  # None for a formula, such as 2√3
    is_percent: bool = False

    def equals(self, other: "Number", tolerance: float = 0) -> bool:
        """25% is taken for 25, and for 0.25."""
        if self.value is None or other.value is None:
            return False
        pairs = [(self.value, other.value)]
        if self.is_percent != other.is_percent:
            pairs.append((self.value / 100, other.value) if self.is_percent else (self.value * 100, other.value))
        return any(abs(one - two) <= Fraction(str(tolerance)) for one, two in pairs)


def final_number(reply: str) -> Number | None:
    """The number after the last answer marker, else the last number in bold, else the last number."""
    text = _plain(reply)
    for marked in reversed(_MARKER.split(text)[1:]):
        boxed, is_boxed, _ = marked.partition("⟧")
        if is_boxed and _FORMULA.search(_NUMBER.sub("0", result := boxed.rpartition("=")[2])):
            return Number(result.strip(), None)
        if line := next(filter(_NUMBER.search, (result if is_boxed else marked).splitlines()), None):
            return _result_in(next(iter(_BOLD.findall(line)), line))
    if bold := _BOLD.findall(text):
        return _result_in(bold[-1])
    return _read(found[-1]) if (found := list(_NUMBER.finditer(text))) else None


def stated_number(expected: object) -> Number | None:
    """A number by itself, perhaps with its unit; or a worked solution that marks its answer."""
    if isinstance(expected, bool) or not isinstance(expected, str | int | float):
        return None
    text = _plain(str(expected))
    if re.fullmatch(r"#[A-Z].*|-?[1-9]\d{0,2}\.\d\d0", text.strip()):  # a spreadsheet's #DIV/0!; 12.000 could be 12,000
        return None
    is_clear = _MARKER.search(text) or (len(_NUMBER.findall(text)) == 1 and not _FORMULA.search(_NUMBER.sub("0", text)))
    number = final_number(str(expected)) if is_clear else None
    return number if number and number.value is not None else None


def _plain(text: str) -> str:
    text = re.sub(f"[{_SUPERSCRIPTS}]+", r"^\g<0>", _BOX.sub(r"⟦\1⟧", text))
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text))
    for pattern, plainly in _PLAINLY:
        text = re.sub(pattern, plainly, text)
    return text


def _result_in(text: str) -> Number | None:
    """The first number, or what it comes to if it opens a sum: "9 + 18 = 27 marbles" gives 27."""
    number = _NUMBER.search(text)
    if number and (working := _WORKING.match(text, number.start())):
        number = _NUMBER.search(text, working.end()) or number
    return _read(number) if number else None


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

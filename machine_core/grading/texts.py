"""These functions compare texts as a reader sees them, whichever Unicode characters and markup they are in."""

import re
import unicodedata
from collections.abc import Iterator

# These scripts put no space between words, or attach particles to them: Thai, Lao, Tibetan, Burmese, Khmer, Japanese,
# Chinese and Korean.
UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"

_LOOKALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u02bb\u02bc\u00b4\u2032",
    '"': "“”„‟«»「」『』",
    "-": "\u2212\u02d7\u2796",
    "/": "\u2044\u2215",
    ".": "\u066b",
    ",": "\u066c",
    "%": "\u066a",
    ". ": "。\u0964\u06d4",
    ", ": "、\u060c",
    "[": "【",
    "]": "】",
    "\n": "\u2028\u2029\x85",
    " ": "\t",
    "": "\r™\u034f\ufe0e\ufe0f",
}
_PLAIN = {ord(character): plain for plain, characters in _LOOKALIKES.items() for character in characters}
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_MIXED_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_PILED_MARKS = re.compile(r"((?:[^\w\s!-~]|[\uff9e\uff9f]){30})(?:[^\w\s!-~]|[\uff9e\uff9f])+")

_EMPHASIS = re.compile(r"(?<![\w*`])[*`]++(?!\s)|(?<![\s*`])[*`]++(?!\w)")
_WRAPPERS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(?P<mark>```)\w*\n?(?P<inside>.+)```",
        r"(?P<mark>[*_`$\"'])(?P<inside>.+)(?P=mark)",
        r"(?P<mark>\\(?:boxed|text|textbf|mathrm|mathbf))\{(?P<inside>.+)\}",
        r"(?P<mark>\\[(\[])(?P<inside>.+)\\[)\]]",
        r"(?P<mark><)(?P<tag>\w+)>(?P<inside>.+)</(?P=tag)>",
        r'(?P<mark>\{)\s*"\w+"\s*:(?P<inside>.+)\}',
        r"(?P<mark>[(\[《])(?P<inside>.+)[)\]》]",
        r"(?P<mark>#)#* (?P<inside>.+)",
        r"(?P<inside>.*[^\d.!])(?P<mark>!)",
    )
]
_MOST_WRAPPERS = 12

_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
_UNSPACED_WORD = re.compile("[\u30a1-\u30fa\u30fc]{2}|[\u3007一二三四五六七八九十百千万]{2}")  # Katakana, or numerals.
_NUMBER_BEGUN = re.compile(rf"(?:\d[.,/:^]|(?<![^\W_{UNSPACED}]|[.)\]%-])(?:\.|(?<!\d )-[$€£¥₹]?))\Z")
_NUMBER_GOES_ON = re.compile(r"[.,/:^]\d| \d/\d")


def normalised(text: str) -> str:
    """Give each character that looks the same one form, and drop those that cannot be seen."""
    if text.isascii():
        return text.translate(_PLAIN)
    # NFKC alone would turn 2³ into 23 and 2½ into 21/2, and it takes quadratic time on a pile of combining marks.
    text = _MIXED_FRACTION.sub(" ", _SUPERSCRIPT.sub(r"^\g<0>", _translated(text)))
    return _translated(unicodedata.normalize("NFKC", _PILED_MARKS.sub(r"\1", text)))


def _translated(text: str) -> str:
    table = dict(_PLAIN)
    for character in set(text):
        match unicodedata.category(character):
            case "Cf":
                table[ord(character)] = ""
            case "Pd":
                table[ord(character)] = "-"
            case "Nd":
                table[ord(character)] = str(unicodedata.digit(character))
    return text.translate(table)


def is_exactly(reply: str, wanted: str, ignore_case: bool) -> bool:
    """Markup around the reply is ignored, unless the wanted text has that markup too: [[1]] is not [1]."""
    wanted = normalised(wanted)
    target = _comparable(wanted, ignore_case)
    return any(_comparable(layer, ignore_case) == target for layer in layers(normalised(reply), wanted))


def layers(text: str, wanted: str) -> Iterator[str]:
    for _ in range(_MOST_WRAPPERS):
        yield text
        bare = text.strip().removesuffix(".")
        found = next(filter(None, (wrapper.fullmatch(bare) for wrapper in _WRAPPERS)), None)
        if not found or wanted.startswith(found["mark"]):
            return
        text = found["inside"]


def _comparable(text: str, ignore_case: bool) -> str:
    if ignore_case:  # Folding gives the Turkish İ a second dot.
        text = unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i"))
    spaced = " ".join(text.split())
    return spaced.removesuffix(".").rstrip() or spaced


def holds(reply: str, wanted: str, ignore_case: bool) -> bool:
    """The wanted text must stand in the reply by itself, and not as a part of a longer word or number."""
    reply = normalised(reply)
    if not (target := _comparable(normalised(wanted), ignore_case)):
        return wanted in reply
    for version in {reply, _EMPHASIS.sub("", reply)}:
        text, start = _comparable(version, ignore_case), -1
        while (start := text.find(target, start + 1)) >= 0:
            if stands_alone(text, start, start + len(target)):
                return True
    return False


def stands_alone(text: str, start: int, end: int) -> bool:
    before = text[max(start - 1, 0) : start]
    if text[start].isdigit() and _NUMBER_BEGUN.search(text, max(start - 2, 0), start):
        return False
    if text[start] in "-." and text[start + 1 : start + 2].isdigit() and before.isdigit():
        return False
    if text[end - 1].isdigit() and _NUMBER_GOES_ON.match(text, end):
        return False
    return not (_is_one_word(before, text[start]) or _is_one_word(text[end - 1], text[end : end + 1]))


def _is_one_word(left: str, right: str) -> bool:
    if not (left and right):
        return False
    kinds = unicodedata.category(left)[0], unicodedata.category(right)[0]
    if _IS_UNSPACED(left) or _IS_UNSPACED(right):
        return kinds[1] == "M" or bool(_UNSPACED_WORD.match(left + right))
    return set(kinds) <= set("LMN")

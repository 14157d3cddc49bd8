"""A search looks for a phrase as it was typed, from the start of a word. Case, accents and line breaks do not count.

The text index holds terms. In the scripts that have capitals, a term is a word or a number. Any other character is a
term of its own, so a phrase is found anywhere in Chinese or Thai, and behind the prefixes of Arabic.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

from machine_core.records.errors import MachineError

MOST_TERMS = 200  # of a phrase that the index is asked for

_LETTER = "[0-9a-z\u00df-\u00f6\u00f8-\u024f\u0370-\u058f]"  # Latin, Greek, Cyrillic and Armenian
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
# A space between two words goes without saying. A very long word is cut up, since PostgreSQL refuses long terms.
_TERM = re.compile(f"{_LETTER}{{1,64}}|[^ ]|(?<!{_LETTER}) | (?!{_LETTER})")
_SPACE, _END_OF_TEXT = "\u00b7", "\u00b6"
_SHORTEST_PREFIX = 3  # Nearly every run has some word that starts with a shorter one.


class _Folds(dict[int, str]):
    """Each character is folded alone, so that a place in the folded text leads back to a place in the real one."""

    def __missing__(self, code: int) -> str:
        plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code))).upper().casefold()
        is_blank = unicodedata.category(chr(code)) in ("Cc", "Cs")
        self[code] = " " if is_blank else unicodedata.normalize("NFC", plain)
        return self[code]


_FOLDS = _Folds()


def _plain(text: str) -> str:
    return " ".join(text.translate(_FOLDS).split())


def _terms(text: str) -> list[str]:
    return [_SPACE if term == " " else term for term in _TERM.findall(_plain(text))]


def terms_of(texts: Iterable[str]) -> list[str]:
    """No phrase runs on from one text into the next."""
    return [term for text in dict.fromkeys(texts) if text for term in (*_terms(text), _END_OF_TEXT)]


class Phrase:
    def __init__(self, text: str) -> None:
        if not (plain := _plain(text)):
            raise MachineError("There is nothing to search for. Give some text.")
        self.terms = _terms(text)[:MOST_TERMS]
        self.ends_in_prefix = bool(re.search(f"{_LETTER}{{{_SHORTEST_PREFIX}}}$", plain))
        first, *rest = (r"\s+" if character == " " else re.escape(character) for character in plain)
        # The first letter stands before the look behind, which lets the regular expression skip ahead to it.
        start = f"(?<!{_LETTER}.)" if re.match(_LETTER, plain) else ""
        end = f"(?!{_LETTER})" if re.match(_LETTER, plain[-1]) and not self.ends_in_prefix else ""
        self._pattern = re.compile(first + start + "".join(rest) + end)

    def span_in(self, text: str) -> tuple[int, int] | None:
        """Say where it first starts and ends."""
        if not (found := self._pattern.search(text.translate(_FOLDS))):
            return None
        if text.isascii():
            return found.span()
        ends = list(accumulate(len(_FOLDS[ord(character)]) for character in text))
        last = ends[bisect_left(ends, found.end())]
        return bisect_right(ends, found.start()), bisect_right(ends, last)

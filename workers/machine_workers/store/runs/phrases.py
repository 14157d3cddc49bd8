"""A search looks for a phrase as it was typed, from the start of a word. Case, accents and line breaks do not count.

The text index holds terms. In the scripts that have capitals, a term is a word or a number. Any other character is a
term of its own, so a phrase is found anywhere in Chinese or Thai, and behind the prefixes of Arabic.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from machine_core.records.errors import MachineError

MOST_TERMS = 200  # of a phrase that the index is asked for

_LETTER = "[0-9a-z\u00df-\u00f6\u00f8-\u024f\u0370-\u058f]"  # Latin, Greek, Cyrillic and Armenian
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
# A space between two words goes without saying. A very long word is cut up, since PostgreSQL refuses long terms.
_TERM = re.compile(f"{_LETTER}{{1,64}}|[^ ]|(?<!{_LETTER}) | (?!{_LETTER})")
_SPACE, _END_OF_TEXT = "\u00b7", "\u00b6"
_BLOCK = 1024
_SHORTEST_PREFIX = 3  # Nearly every run has some word that starts with a shorter one.


class _Folds(dict[int, str]):
    """Each character is folded alone, so that a place in the folded text leads back to a place in the real one."""

    def __missing__(self, code: int) -> str:
        plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code))).upper().casefold()
        is_blank = unicodedata.category(chr(code)) in ("Cc", "Cs")
        self[code] = " " if is_blank else unicodedata.normalize("NFC", plain)
        return self[code]


_FOLDS = _Folds()


class _Folded:
    """A text is folded in blocks, since those that are all ASCII fold many times faster."""

    def __init__(self, real: str) -> None:
        self._real = real
        blocks = [real[start : start + _BLOCK].translate(_FOLDS) for start in range(0, len(real), _BLOCK)]
        self._starts = list(accumulate(map(len, blocks), initial=0))
        self.text = "".join(blocks)

    def place(self, folded_place: int) -> int:
        """Give the place of the real character that was folded into this one."""
        block = bisect_right(self._starts, folded_place) - 1
        lengths = (len(_FOLDS[ord(one)]) for one in self._real[block * _BLOCK : (block + 1) * _BLOCK])
        within = bisect_right(list(accumulate(lengths)), folded_place - self._starts[block])
        return min(block * _BLOCK + within, len(self._real))


def _plain(text: str) -> str:
    return " ".join(_Folded(text).text.split())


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
        folded = _Folded(text)
        if not (found := self._pattern.search(folded.text)):
            return None
        # The match may end inside one character's fold, or before accents that fold to nothing.
        return folded.place(found.start()), max(folded.place(found.end() - 1) + 1, folded.place(found.end()))

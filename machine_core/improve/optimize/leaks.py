"""Catching a rewrite that remembers the cases instead of learning from them."""

import re
from collections import Counter
from collections.abc import Sequence

from machine_core.improve.optimize.lessons import Lesson
from machine_core.records.text import excerpt

_TELLING_LENGTH = 12  # a shorter text may stand in a rewrite by chance
_QUOTED_WORDS = 10


def leak_in(rewrite: str, original: str, lessons: Sequence[Lesson]) -> str | None:
    """Say what the rewrite took from the cases that it was shown. What the original already said does not count."""
    new, old = _words(rewrite), _words(original)

    def was_pasted(text: str) -> bool:
        words = _words(text)
        return len(words.strip()) > 1 and words in new and words not in old

    for lesson in lessons:
        answers = [answer for answer in lesson.answers if was_pasted(answer)]
        if was_pasted(lesson.input) and (answers or len(lesson.input) >= _TELLING_LENGTH):
            return f"it quotes the case {excerpt(lesson.input, 60)!r}"
    pasted = list(dict.fromkeys(answer for lesson in lessons for answer in lesson.answers if was_pasted(answer)))
    if len(pasted) > 1 or any(len(answer) >= _TELLING_LENGTH for answer in pasted):
        return f"it holds the answer to a case, {excerpt(pasted[0], 60)!r}"

    # Words that several cases share are their template, which instructions may well speak of.
    texts = {text for lesson in lessons for text in (lesson.input, *lesson.answers)}
    sources = Counter(passage for text in texts for passage in _passages(_words(text)))
    quoted = sorted(passage for passage in _passages(new) - _passages(old) if sources[passage] == 1)
    return f"it quotes from a case, {excerpt(quoted[0], 60)!r}" if quoted else None


def _words(text: str) -> str:
    """Put a space on each side of every word, so that only whole words match."""
    words = re.findall(r"\w+", text.casefold())
    return f" {' '.join(words)} "


def _passages(words: str) -> set[str]:
    listed = words.split()
    return {" ".join(listed[start : start + _QUOTED_WORDS]) for start in range(len(listed) - _QUOTED_WORDS + 1)}

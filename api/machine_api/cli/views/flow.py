"""Breaking lines between words, in text that arrives in pieces."""

import re

from rich.cells import cell_len

_LONGEST_HELD_WORD = 20  # a URL, or a script without spaces, must not look like a stall
_GAP_AND_WORD = re.compile(r"(\s*)(\S*)")


class Flow:
    """Code between fences is left as it is, to be copied. With no `width`, so is everything."""

    def __init__(self, width: int | None) -> None:
        self._width = width
        self._column = 0
        self._in_code = False
        self._held = ""  # white space until a word follows it, and a word until it is whole

    def add(self, piece: str) -> str:
        """Return what can be shown now."""
        *whole, (gap, word) = _GAP_AND_WORD.findall(self._held + piece)[:-1] or [("", "")]
        if len(word) > _LONGEST_HELD_WORD:
            whole, gap, word = [*whole, (gap, word)], "", ""
        self._held = gap + word
        return "".join(self._place(*pair) for pair in whole)

    def finish(self) -> str:
        return self.add(" ")

    def _place(self, gap: str, word: str) -> str:
        self._in_code ^= word.count("```") % 2 == 1
        if "\n" in gap:
            self._column = 0
        length = cell_len(gap.rpartition("\n")[2] + word)
        if self._width and gap and self._column and self._column + length > self._width and not self._in_code:
            gap, self._column, length = "\n", 0, cell_len(word)
        self._column += length
        return gap + word

"""A command's output, of which only the two ends are kept."""

KEPT_AT_EACH_END = 32 * 1024


class Output:
    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-KEPT_AT_EACH_END:]

    def text(self) -> str:
        cut = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes were cut]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")

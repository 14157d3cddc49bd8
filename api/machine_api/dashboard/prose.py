"""A reply is shown as it was written, and its Markdown only styles it.

Nothing is parsed into other text: the reply is cut into pieces, and each is escaped and put in an element. So no
character can be lost, whatever was meant by it.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from machine_core.records.text import printable

_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["lheading", "reference", "inline"])
_LINE = re.compile(r".*\n|.+")
_HEADING = re.compile(r"( *#+ ?)(.*)(\n?)")
_CELL = re.compile(r"(\|?)((?:\\\||[^|])*)(\|\s*$|)")
_INLINE = re.compile(
    r"""(?<!`)(?P<ticks>`{1,3})(?P<code>[^`\n]+)(?P=ticks)
    | (?<![\w*\\])(?P<stars>\*\*?)(?P<stressed>[^\s*](?:[^*\n]*[^\s*])?)(?P=stars)(?![\w*])
    | https?://(?:[^\s<>"`*|()\[\]]|\([^\s<>"()]*\))+(?<![.,;:!?'])
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=512)  # a run under way is drawn again at every step
def rendered(text: str) -> Markup:
    return Markup().join(_blocks(printable(text)))


def _blocks(text: str) -> Iterator[Markup]:
    lines, done = _LINE.findall(text), 0
    for block in _BLOCKS.parse(text):
        if block.map and block.map[0] >= done and (style := _STYLES.get(block.type)):
            start, end = block.map
            yield _inline("".join(lines[done:start]))
            yield style("".join(lines[start:end]))
            done = end
    yield _inline("".join(lines[done:]))


def _inline(text: str) -> Markup:
    pieces, done = [], 0
    for found in _INLINE.finditer(text):
        pieces += [escape(text[done : found.start()]), _styled(found)]
        done = found.end()
    return Markup().join([*pieces, text[done:]])


def _styled(found: re.Match[str]) -> Markup:
    if found["code"]:
        return Markup("{0}<code>{1}</code>{0}").format(_sign(found["ticks"]), found["code"])
    if found["stressed"]:
        tag = "strong" if found["stars"] == "**" else "em"
        return Markup("{0}<{1}>{2}</{1}>{0}").format(_sign(found["stars"]), tag, _inline(found["stressed"]))
    return Markup('<a href="{0}" rel="noreferrer nofollow">{0}</a>').format(found[0])


def _sign(text: str) -> Markup:
    return Markup('<span class="sign">{}</span>').format(text) if text else Markup()


def _heading(line: str) -> Markup:
    if not (found := _HEADING.fullmatch(line)):  # It stands in a list.
        return _inline(line)
    return Markup("{}<h4>{}</h4>{}").format(_sign(found[1]), _inline(found[2]), found[3])


def _table(text: str) -> Markup:
    def row(line: str) -> Markup:
        cells = (cell for cell in _CELL.findall(line) if any(cell))
        written = (_sign(bar) + _inline(said) + _sign(last_bar) for bar, said, last_bar in cells)
        return Markup("<tr>{}</tr>").format(Markup().join(map(Markup("<td>{}</td>").format, written)))

    return Markup("<table>{}</table>").format(Markup().join(map(row, _LINE.findall(text))))


_CODE = Markup('<div class="listing">{}</div>').format
_STYLES: dict[str, Callable[[str], Markup]] = {
    "fence": _CODE,
    "code_block": _CODE,
    "heading_open": _heading,
    "table_open": _table,
    "blockquote_open": lambda text: Markup("<blockquote>{}</blockquote>").format(_inline(text)),
}

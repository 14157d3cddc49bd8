"""A model's reply as HTML. It can hold no markup of its own, and makes the browser load nothing."""

from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup

from machine_core.records.text import printable


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _fit_in_the_page(state: StateCore) -> None:
    for token in state.tokens:
        if token.type.startswith("heading_"):  # below the page's own
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        if token.attrs.pop("style", None) == "text-align:right":  # the content security policy allows none
            token.attrs["class"] = "right"
        for link in (child for child in token.children or () if child.type == "link_open"):
            link.attrs |= {"rel": "noreferrer nofollow", "title": link.attrs["href"]}


def _image_as_link(_: RendererHTML, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
    link = Markup('<a href="{0}" title="{0}" rel="noreferrer nofollow">[image: {1}]</a>')
    return str(link.format(tokens[at].attrs["src"], tokens[at].content))


# A link's definition would not be shown, and so could hide text from a reviewer.
_MARKDOWN = (
    _Markdown("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("reference")
)
_MARKDOWN.core.ruler.push("fit_in_the_page", _fit_in_the_page)
_MARKDOWN.add_render_rule("image", _image_as_link)


@lru_cache(maxsize=512)  # a run under way is drawn again at every step
def rendered(text: str) -> Markup:
    return Markup(printable(_MARKDOWN.render(text)))

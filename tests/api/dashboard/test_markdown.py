"""Replies as HTML."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_api.dashboard.prose import rendered
from machine_core.records.text import printable

TAGS = {"a", "blockquote", "code", "div", "em", "h4", "span", "strong", "table", "td", "tr"}
PIECES = [
    *("<script>", "<img src=x onerror=y>", "<!--", "](javascript:x)", "](/sign-out)", '](http://a.invalid "', "](//a)"),
    *("](https://a.invalid/p.png)", "![", "[", ")", '"', "<", ">", "\n", "\n\n", "# ", "```", "`", "*", "- ", "1. "),
    *("|a|b|\n|:-:|-:|\n", "&#x202e;", "\u202e", "<http://a.invalid>", "<javascript:x>", "[a]: http://a.invalid", "x"),
    *(
        "**",
        "_",
        "__",
        "\\",
        "\\(",
        "\\|",
        "$$",
        "&amp;",
        "~~",
        " ",
        "    ",
        "\t",
        "\r",
        "\x0c",
        "\u2028",
        "7) ",
        "> ",
        "|",
        "---",
    ),
]


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
def test_a_reply_keeps_every_character_and_can_run_load_or_style_nothing(text):
    shown = []

    class Checker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in TAGS
            assert dict(attributes).keys() <= {"href", "rel", "class"}
            assert dict(attributes).get("href", "http://").startswith(("http://", "https://"))

        def handle_data(self, data):
            shown.append(data)

    Checker().feed(f"{rendered(text)}<div>")
    assert "".join(shown) == printable(text)


@pytest.mark.parametrize(
    ("text", "styled"),
    [("a **b**.", "<strong>b<"), ("*a*", "<em>a<"), ("`a*b*`", "<code>a*b*<"), ("(http://a.invalid).", "invalid</a>)")],
)
def test_markdown_styles_a_reply(text, styled):
    assert styled in rendered(text)


@pytest.mark.parametrize("text", ["2*3*4 = 24", "__init__.py", r"\(x^2\)", "$$\nx\n=\n$$", "2 ** 3 ** 4"])
def test_maths_and_names_are_not_styled(text):
    assert rendered(text) == text

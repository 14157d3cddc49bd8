"""Replies as HTML."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_api.dashboard.templating import rendered

TAGS = {
    *["p", "br", "hr", "em", "strong", "s", "code", "pre", "blockquote", "ul", "ol", "li", "a", "h4", "h5", "h6"],
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}
PIECES = [
    *("<script>", "<img src=x onerror=y>", "<!--", "](javascript:x)", "](/sign-out)", '](http://a.invalid "', "](//a)"),
    *("](https://a.invalid/p.png)", "![", "[", ")", '"', "<", ">", "\n", "\n\n", "# ", "```", "`", "*", "- ", "1. "),
    *("|a|b|\n|:-:|-:|\n", "&#x202e;", "\u202e", "<http://a.invalid>", "<javascript:x>", "[a]: http://a.invalid", "x"),
]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_reply_can_run_load_or_style_anything(text):
    class Checker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in TAGS
            assert dict(attributes).keys() <= {"href", "title", "rel", "class", "start"}
            assert dict(attributes).get("href", "http").startswith("http") or not dict(attributes)["href"]

    Checker().feed(rendered(text))
    assert "\u202e" not in rendered(text)


@pytest.mark.parametrize("text", ["[a]: http://a.invalid 'hidden'", "<!-- hidden -->", "![hidden](http://a.invalid)"])
def test_what_markdown_would_hide_is_shown(text):
    assert "hidden" in rendered(text).striptags()

"""What a report does to a text: it escapes it for Markdown, and takes out what must not leave the team."""

import html
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from machine_api.dashboard.reports.markdown import _Writer, escaped
from machine_api.dashboard.reports.redaction import Redactor
from machine_core.models.variables import Keys
from tests.support.seeded import seeded

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"|`\\*_[]()<>!#@&~$:-+=. \n1ab",
    "```",
    "__init__.py",
    "2*3*4",
    "<b>",
    "&amp;",
    "www.a.b",
    "http://a",
    "GH-1",
]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


def read(inner):
    """Give the text of rendered Markdown, which may hold no markup but code, and nothing live outside that."""
    assert not re.search(r"[<@#]|://|www\.|\bGH-\d", re.sub("<code>.*?</code>", " ", inner))
    return html.unescape(re.sub("</?code>", "", inner))


@settings(seeded, max_examples=300)
@given(texts)
@example("1. one")
@example("---")
@example("a\\|b `c|d`")
def test_any_text_stays_text_in_a_paragraph_and_a_cell(text):
    line = " ".join(text.split())
    assert read(re.fullmatch("<p>(.*)</p>\n", GITHUB.render(escaped(text)))[1]) == line
    table = GITHUB.render(_Writer(Redactor(Keys())).table(["a", "b"], [[text, "end"]]))
    assert list(map(read, re.findall("<td>(.*)</td>", table))) == [line, "end"]
    assert "<" not in escaped(text)


@pytest.fixture
def redact(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "correct-horse")
    return Redactor(
        Keys({"OPENAI_API_KEY": "plainlowercasesecretvalue"}, Path("/share/team/evals")), ["a-member-token"]
    )


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("key plainlowercasesecretvalue!", "key [hidden]!"),
        ("cut plainlowercasesec…", "cut [hidden]…"),
        ("correct-horse a-member-token", "[hidden] [hidden]"),
        ("postgresql://me:p@ss@db/x", "postgresql://[hidden]@db/x"),
        ("at https://me:hunter2…", "at https://[hidden]…"),
        ("https://a.example/v1?api_key=abcdefgh12&n=1", "https://a.example/v1?api_key=[hidden]&n=1"),
        ("Bearer abcdefghijklmnop12, sk-proj-Abcdefghijklmnop12.", "Bearer [hidden], [hidden]."),
        ('File "/share/team/evals/machines/m/machine.py", line 3', 'File "…/machine.py", line 3'),
        ("local:/home/someone/models/q.gguf", "local:…/q.gguf"),
        ("file:///Users/someone/a.txt and /home/someone", "file://…/a.txt and …"),
        (r"C:\Users\someone\a.txt", r"…\a.txt"),
    ],
)
def test_secrets_and_local_paths_are_taken_out(redact, text, left):
    assert (redact(text), redact.verbatim(text, 1000)) == (left, left)


@pytest.mark.parametrize(
    "text",
    ["1/2/3 and/or GET /api/v1/users", "https://a.example:8080/home/page a@b.c", "sk-learn-is-a-fine-library-name"],
)
def test_ordinary_text_is_kept(redact, text):
    assert redact(text) == text


def test_only_a_run_s_own_text_keeps_a_system_path(redact):
    said = redact.verbatim("Write /tmp/out/a.txt", 100)
    assert (redact(said), redact(str.__str__(said) + "")) == ("Write /tmp/out/a.txt", "Write …/a.txt")


def test_a_long_text_keeps_both_ends_and_counts_the_rest(redact):
    assert redact.verbatim("start" + "x" * 1000 + "end", 9) == "startx\n[… 999 characters are left out …]\nend"

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.improve.evolve.revision import (
    Hunk,
    Measure,
    Revision,
    RevisionDraft,
    ToolRefusal,
    frontier,
    may_change,
)
from machine_core.improve.evolve.validation import audit
from machine_core.records.case import Case
from tests.support.seeded import seeded

ORIGINAL = {"loop.py": "import json", "instructions.md": "See https://example.org/style first."}
CASES = [
    Case(id="apples", input="Mia has 7 apples and picks 5 more from the tree behind her house. How many?", expected=12),
    Case(id="gsm-0042", input="There are 64 birds.", expected=64),
    Case(
        id="3",
        input="Mend the parser.",
        files={"src/ledger_parse.py": "", "README.md": "", "tests/test_a.py": "def test_leap_year(): ..."},
    ),
]


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("if name == 'apples': pass", "leak"),
        ("note = 'as in gsm-0042, count twice'", "leak"),
        ("hint = 'Look in ledger_parse.py first.'", "leak"),
        ("hint = 'Make test_leap_year pass.'", "leak"),
        ("answers = {1: 12, 2: 64}", "leak"),
        ("hint = 'has 7 apples and picks 5 more from the tree behind'", "leak"),
        ("from urllib import request", "network"),
        ("import socket as s", "network"),
        ("command = 'pip install solver'", "network"),
        ("command = ['git', 'log', '-p']", "git_history"),
        ("path = '.git/packed-refs'", "git_history"),
        ("ask(max_output_tokens=64); votes = range(12)", None),
        ("import urllib.parse; hint = 'Read README.md, run git diff, and count 3 apples.'", None),
        ("page = 'https://example.org/style'", None),
    ],
)
def test_the_audit_refuses_what_is_newly_taken_from_cases_and_lets_plain_code_pass(source, kind):
    problem = audit({**ORIGINAL, "loop_helper.py": source}, ORIGINAL, CASES)
    assert (problem and problem.kind) == kind


def test_no_file_that_a_search_may_write_is_one_that_other_code_would_import():
    assert all(map(may_change, ["loop.py", "loop_memory.py", "instructions.md"]))
    others = ["rubric.py", "json.py", "conftest.py", "loop_a_test.py", "loop_test.py", "a/loop.py", "loop.py\n"]
    assert not any(map(may_change, others))


def edited(text, *hunks):
    edits = [Hunk(path="loop.py", search=search, replace=replace) for search, replace in hunks]
    return RevisionDraft(parent=1, hypothesis="h", predicted=0, edits=edits).applied_to({"loop.py": text})["loop.py"]


def test_hunks_match_the_text_as_it_was_once_and_without_overlapping():
    assert edited("one two", ("two", "one"), ("one", "two")) == "two one"
    assert edited("", ("", "new")) == "new"
    for text, hunks in [
        ("aaa", [("aa", "")]),
        ("a", [("b", "")]),
        ("a", [("", "b")]),
        ("abc", [("ab", ""), ("bc", "")]),
    ]:
        with pytest.raises(ToolRefusal):
            edited(text, *hunks)


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_the_frontier_is_what_nothing_beats_on_both_counts_with_the_best_score_first(points):
    revisions = [
        Revision.model_construct(number=n, submitted=True, measure=Measure.model_construct(score=s, cost=0, tokens=t))
        for n, (s, t) in enumerate(points)
    ]
    unbeaten = {(s, t) for s, t in points if not any(o != (s, t) and o[0] >= s and o[1] <= t for o in points)}
    assert [points[revision.number] for revision in frontier(revisions)] == sorted(unbeaten, reverse=True)

"""The parts of `specialize`: reading replies, validating a child, and choosing cases."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core import Case
from machine_core.definition.workspace import Workspace
from machine_core.improve.specialize.draft import CODE_FILES, Brief, ChildDraft
from machine_core.improve.specialize.lint import broken_rules
from machine_core.improve.specialize.probe import Observations
from machine_core.improve.specialize.screening import Distinct, Unusable, drafted_in, screened, split
from machine_core.improve.specialize.steps import Author
from machine_core.improve.specialize.validation import NoReport, Request, ask, idle_sample, problems_in
from machine_core.models.options import ModelOptions
from machine_core.models.providers import local
from machine_core.models.routing import Routing
from machine_core.sandbox.bubblewrap import open_sandbox
from tests.support.author import child_reply, code_case, text_case
from tests.support.seeded import seeded


@pytest.fixture
def parent(project):
    project.machine("m")
    return Workspace(project.root).load("m")


def brief_for(parent, **settings):
    return Brief(parent=parent.manifest, focus="f", examples=[Case(id="a", input="a", files={"a": "b"})], **settings)


def probed(parent, reply, **settings):
    brief, draft = brief_for(parent, **settings), ChildDraft.read(reply)
    samples = [idle_sample(parent.manifest, brief.examples[0])]
    request = Request(task="probe", parent=parent.snapshot, child="m/kid", files=draft.files, samples=samples)
    return "\n".join(problems_in(ask(open_sandbox, request, Observations), brief, draft, samples))


def test_every_fault_of_a_child_is_reported_together(parent):
    graders = {
        "expert": 'check("c", lambda run: 2)',
        "starting": 'check("c", lambda run: "b" in run.files.values())',
        "guarded": 'check("c", lambda run: "z" not in run.files or bool(added_lines(run)))',
        "raising": 'check("c", lambda run: run.output[0] == "a")',
        "tested": "hidden_tests()",
    }
    reply = child_reply(
        "m/kid",
        grader=", ".join(f"{name!r}: {grader}" for name, grader in graders.items()).removeprefix("'expert': "),
        code='parent.evaluator["same"] = check("same", lambda run: True)',
        rubric=f"from machine_core import *\nrubric = {{name: Criterion('Good.', 3) for name in {[*graders]}}}",
    )
    problems = probed(parent, reply, model="big", reused_have_hidden_tests=False)
    for problem in (
        "Its model must be big, not m",
        "redefines the inherited criterion same",
        "1 to 3 criteria, not 5",
        "weight of expert",
        "Check c returned 2",
        "check of starting reads only the starting files",
        "raising failed on a run that did nothing. It raised IndexError",
        "tested needs hidden tests",
    ):
        assert problem in problems
    assert "check of guarded" not in problems


def test_a_parent_without_instructions_can_have_a_child(project):
    project.machine("m")
    project.write("machines/m/instructions.md", "")
    parent = Workspace(project.root).load("m")
    assert parent.machine.instructions == ""
    assert probed(parent, child_reply("m/kid")) == ""


def test_a_child_must_bear_its_name(parent):
    assert "a machine takes its folder's name: 'm/kid'" in probed(parent, child_reply("m/other"))


def test_a_child_cannot_vouch_for_itself_by_printing_or_leaving_early(parent):
    code = "import os\nprint('{}', flush=True)\nassert not os.listdir()\nos._exit(0)"
    with pytest.raises(NoReport, match="exited with 0, and left no report"):
        probed(parent, child_reply("m/kid", code=code))


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({}, None),
        ({"code": "import re, collections.abc\nx = re.compile('a')"}, None),
        ({"code": "import os.path"}, "the module os.path"),
        ({"code": "from machine_core.sandbox import bubblewrap"}, "the module machine_core.sandbox"),
        ({"code": "__import__('os')"}, "__import__"),
        ({"code": "x = check.__globals__"}, "__globals__"),
        ({"code": "x: int = ''  # type: ignore"}, "silence mypy"),
        ({"rubric": "# coding: utf-7\nrubric = {}"}, "set an encoding"),
        ({"model": "'m'"}, "model=model_from"),
    ],
)
def test_rules_that_are_read_off_the_code(changes, rule):
    files = ChildDraft.read(child_reply("m/kid", **changes)).files
    broken = list(broken_rules({name: files[name] for name in CODE_FILES}))
    assert [rule in message for message in broken] == ([True] if rule else [])


def test_a_draft_is_held_to_its_slug_and_to_plain_text(parent):
    draft = ChildDraft.read(child_reply("m/kid", advice="```md\nSee \u202eevil.\n```"))
    assert draft.files["instructions.md"] == "See \u202eevil.\n"
    assert [problem[:25] for problem in draft.problems(brief_for(parent, taken=["kid"]))] == [
        "The slug kid is taken.",
        "instructions.md holds a c",
    ]
    assert next(draft.problems(brief_for(parent, slug="other"))) == "The slug must be other."


@seeded
@given(st.integers(0, 3000))
def test_a_reply_that_is_cut_off_gives_the_cases_before_the_cut(length):
    cases = [code_case(number) for number in range(3)]
    reply = json.dumps({"cases": cases})[:length]
    assert drafted_in(reply) == [case for case in cases if json.dumps(case) in reply]


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@seeded
@given(st.sampled_from([*code_case(1), "expected"]), values)
def test_any_value_in_a_drafted_case_is_stored_or_dropped(field, value):
    (item,) = drafted_in(json.dumps(code_case(1) | {field: value}))
    try:
        case = screened(item, Case(id="a", input="a", files={"a": "b"}))
    except Unusable as reason:
        assert str(reason).startswith("It")
    else:
        assert Case.model_validate_json(case.model_dump_json()) == case


def test_near_duplicates_differ_only_in_numbers_or_a_word_or_two():
    problem = "A train leaves Oslo at 9:40 and takes 6 hours and 35 minutes to reach Bergen. When does it get there?"
    distinct = Distinct([Case(id="a", input=problem)])
    twins = [problem.upper(), problem.replace("9:40", "11:05"), problem.replace("Oslo", "Voss")]
    others = [
        "A train leaves Oslo at 9:40. It is 3 hours later in Baku. What is the time there?",
        text_case(1)["input"],
    ]
    assert [distinct.admit(Case(id="b", input=text)) for text in twins + others] == [False] * 3 + [True] * 2


@seeded
@given(st.lists(st.sampled_from("abcde"), min_size=2, max_size=40), st.integers(1, 20), st.integers(1, 10))
def test_a_split_shares_no_case_and_holds_out_evenly(topics, train, held_out):
    cases = [Case(id=str(n), input="x", metadata={"topic": topic}) for n, topic in enumerate(topics)]
    training, held = split(cases, train, held_out)
    assert 1 <= len(training) <= train and 1 <= len(held) <= held_out
    assert len({case.id for case in training + held}) == min(len(cases), train + held_out)
    have, taken = Counter(topics), Counter(case.metadata["topic"] for case in held)
    assert all(taken[topic] >= min(have[topic], max(taken.values()) - 1) for topic in have)


def test_the_author_keeps_its_own_model_and_effort():
    routing = Routing(provider="tinker", options=ModelOptions(model="other", effort="low", judge_model="another"))
    assert (Author().route(routing).model, Author().route(routing).effort) == ("thinkingmachines/Inkling", "medium")
    assert Author(model="plain").route(routing).effort is None
    assert Author().route(Routing(provider="local")).model == local.DEFAULT_MODEL

"""This module defines the machine that writes children and cases, and what it is asked."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from machine_core.definition.machine import Machine, define_machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import Criterion
from machine_core.grading.common import check
from machine_core.improve.specialize.draft import SLUG, Brief, hidden_test_criteria
from machine_core.improve.specialize.lint import ALLOWED_MODULES
from machine_core.records.case import Case
from machine_core.records.text import excerpt

AUTHOR_MODEL = "thinkingmachines/Inkling"
AUTHOR_EFFORT = "medium"
AUTHOR_OUTPUT_TOKENS = 16_384  # reasoning counts too
CASES_IN_A_BATCH = 3

_LONGEST_PART = 12_000
_NOT_SHOWN = {"id", "hidden_test", "environment", "fix_commit", "harbor", "swe_bench"}
_MOST_TAKEN = 30


@cache
def author_machine() -> Machine:
    return define_machine(
        name="specialize-author",
        intent="Write a child machine, or cases for one.",
        instructions=_prompt("author"),
        model=AUTHOR_MODEL,
        max_steps=1,
        max_output_tokens=AUTHOR_OUTPUT_TOKENS,
        rubric={"whole": Criterion("Gave a reply, and came to its end.")},
        evaluator={"whole": check("finished", lambda run: run.stop_reason == "finished" and bool(run.output))},
    )


def child_request(brief: Brief, source: Mapping[str, str]) -> str:
    code = (_tagged("source", text, path) for path, text in source.items())
    taken = f" These are taken: {', '.join(brief.taken)}." if brief.taken else ""
    return _prompt(
        "child",
        parent=brief.parent.name,
        focus=brief.focus,
        description="\n\n".join([_described(brief.parent, brief.examples[0]), *code]),
        hidden_tests=_on_hidden_tests(brief),
        modules=", ".join(sorted(ALLOWED_MODULES)),
        model_call=f"model_from(__file__, {json.dumps(brief.model)})" if brief.model else "model_from(__file__)",
        slug=f"Use `{brief.slug}`." if brief.slug else f"Choose a short one that matches `{SLUG.pattern}`.{taken}",
    )


def _on_hidden_tests(brief: Brief) -> str:
    if not brief.has_hidden_tests:
        return "The cases have no hidden tests, so do not use `hidden_tests()`."
    if inherited := hidden_test_criteria(brief.parent):
        return f"The cases have hidden tests, which the inherited `{inherited[0]}` runs with `hidden_tests()`."
    return "The cases have hidden tests: grade one criterion with `hidden_tests()`, which runs them."


def revision_request(request: str, reply: str, errors: Sequence[str], doubts: Sequence[str]) -> str:
    parts = [request, "# Your last reply", reply or "(It was empty.)"]
    if errors:
        parts += ["# Errors to mend", _listed(errors)]
    if doubts:
        parts += ["# To reconsider", _listed(doubts), "Change such a check, or keep it if you are sure of it."]
    return "\n\n".join([*parts, "Reply with all five parts again."])


def topics_request(brief: Brief) -> str:
    description = _described(brief.parent, brief.examples[0])
    return _prompt("topics", name=brief.parent.name, focus=brief.focus, description=description)


def cases_request(brief: Brief, child: Manifest, topic: str, batch: int, written: Sequence[Case]) -> str:
    example = brief.examples[0]
    fields = [_prompt("code_fields")] if example.is_code else []
    if example.expected is not None:
        fields.insert(0, "- `expected`: the right answer, in the form that the parent's case has. Work it out twice.")
    if example.metadata:
        fields.insert(0, "- `metadata`: the keys that the parent's case has, with values that are true of yours.")
    taken = _listed([excerpt(case.input, 200) for case in written[-_MOST_TAKEN:]])
    return _prompt(
        "cases",
        count=str(CASES_IN_A_BATCH),
        name=child.name,
        topic=topic,
        batch=str(batch),
        focus=brief.focus,
        description=_described(child, example),
        taken=f"\nThese are written already:\n\n{_tagged('written', taken)}\n" if written else "",
        fields="\n".join(fields),
    )


def _described(machine: Manifest, example: Case) -> str:
    criteria = [
        f"{name} ({criterion.grader.kind}, weight {criterion.weight:g}): {criterion.description}"
        for name, criterion in machine.criteria.items()
    ]
    tools = [f"{t.name}({', '.join(t.input_schema.get('properties', ()))}): {t.description}" for t in machine.tools]
    parts = {
        "intent": machine.intent,
        "instructions": machine.instructions,
        "tools": _listed(tools) or "None.",
        "criteria": _listed(criteria),
        "case-of-the-parent": example.model_dump_json(exclude=_NOT_SHOWN, exclude_defaults=True, indent=1),
    }
    return "\n\n".join(_tagged(tag, text) for tag, text in parts.items())


def _tagged(tag: str, text: str, path: str = "") -> str:
    cut = "\n[the rest is cut]" if len(text) > _LONGEST_PART else ""
    where = f" path={json.dumps(path)}" if path else ""
    return f"<{tag}{where}>\n{text[:_LONGEST_PART].strip()}{cut}\n</{tag}>"


def _listed(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _prompt(stem: str, /, **values: str) -> str:
    return _template(stem).substitute(values).strip()


@cache
def _template(stem: str) -> Template:
    return Template(files(__package__).joinpath("prompts", f"{stem}.md").read_text(encoding="utf-8"))

"""Reports are written from known outcomes, in each runner's form, and must be read back as those."""

import json
import random
from collections import Counter
from xml.sax.saxutils import quoteattr

import pytest

from machine_core.records.case import Command
from machine_core.sandbox.test_runners import reports
from machine_core.sandbox.test_runners.invocation import invocation_of

NOISE = ["", "ok", "FAILED", "test result: fine", "é ☃", "{", "failures:", "\x1b[31mred\x1b[0m"]


def as_cargo(rng, groups):
    lines = ["   Compiling lib v1.0.0 (/sandbox)"]
    for group, tests in groups.items():
        lines += [f"\x1b[1m     Running\x1b[0m tests/{group}.rs (target/debug/deps/{group}-{rng.randbytes(8).hex()})"]
        lines += ["", f"running {len(tests)} tests"]
        for name, outcome in rng.sample(list(tests.items()), len(tests)):
            word = {"passed": "ok", "failed": "FAILED", "skipped": "ignored, slow"}[outcome]
            printed = "" if outcome == "skipped" else rng.choice(["", f"{rng.choice(NOISE)}\n"])
            lines += [f"test {name}{rng.choice(['', ' - should panic'])} ... {printed}{word}"]
        if failed := [name for name in tests if tests[name] == "failed"]:
            lines += ["", "failures:", "", f"---- {failed[0]} stdout ----", rng.choice(NOISE), "", "failures:"]
            lines += [f"    {name}" for name in failed]
        passed = Counter(tests.values())["passed"]
        lines += ["", f"test result: {'FAILED' if failed else 'ok'}. {passed} passed; {len(failed)} failed; 0 ignored"]
    return "\n".join(lines), "{} {}"


def as_go(rng, groups):
    events = []
    for group, tests in groups.items():
        events += [{"Action": "run", "Package": group, "Test": name} for name in tests]
        for name, outcome in rng.sample(list(tests.items()), len(tests)):
            events += [{"Action": "output", "Package": group, "Test": name, "Output": rng.choice(NOISE)}]
            events += [{"Action": outcome[:4], "Package": group, "Test": name}]
        events += [{"Action": "fail" if "failed" in tests.values() else "pass", "Package": group}]
    return "\n".join(["go: a plain line", *map(json.dumps, events)]), "{} {}"


def as_jest(rng, groups):
    def results(tests):
        for name, outcome in tests.items():
            status = rng.choice(["pending", "todo", "skipped", "disabled"]) if outcome == "skipped" else outcome
            yield {"ancestorTitles": [*rng.choice([[], [""]]), "suite"], "title": name, "status": status}

    files = [
        {
            "name": group,
            "status": "failed" if "failed" in tests.values() else "passed",
            "assertionResults": [*results(tests)],
        }
        for group, tests in groups.items()
    ]
    return json.dumps({"testResults": files}), "{} > suite > {}"


def as_junit(rng, groups):
    marks = {"passed": ["", "<system-out>failure</system-out>"], "failed": ["<failure/>", "<skipped/><error>x</error>"]}
    suites = "".join(
        f"<testsuite name={quoteattr(group)}>"
        + "".join(
            f"<testcase name={quoteattr(name)}>{rng.choice(marks.get(outcome, ['<skipped/>']))}</testcase>"
            for name, outcome in tests.items()
        )
        + "</testsuite>"
        for group, tests in groups.items()
    )
    start = rng.choice(["", "\n", "\ufeff"]) + rng.choice(["", '<?xml version="1.0" encoding="UTF-8"?>'])
    return f"{start}<testsuites{rng.choice(['', ' xmlns=' + repr('urn:x')])}>{suites}</testsuites>", "{} > {}"


def as_driver(rng, groups):
    tests = [[f"{group}::{name}", outcome] for group in groups for name, outcome in groups[group].items()]
    return json.dumps({"tests": tests}), "{}::{}"


FORMS = {
    "cargo": (as_cargo, reports.from_cargo),
    "go": (as_go, reports.from_go),
    "jest": (as_jest, reports.from_jest),
    "junit": (as_junit, reports.from_junit),
    "driver": (as_driver, reports.from_driver),
}


def written(form, seed):
    rng = random.Random(seed)
    groups = {
        f"group_{group}": {
            f"{rng.choice(['', 'tests::', 'ok::', 'é'])}t{number}": rng.choice(["passed", "failed", "skipped"])
            for number in range(rng.randrange(6))
        }
        for group in range(rng.randint(1, 3))
    }
    text, naming = FORMS[form][0](rng, groups)
    return text.encode(), {
        naming.format(group, name): groups[group][name] for group in groups for name in groups[group]
    }


@pytest.mark.parametrize("form", FORMS)
def test_every_outcome_is_read_as_it_was_written(form):
    for seed in range(200):
        content, outcomes = written(form, seed)
        report = reports.read(FORMS[form][1], content)
        assert (report.outcomes, report.is_whole) == (outcomes, True), seed
        assert report.count("failed") == Counter(outcomes.values())["failed"], seed


@pytest.mark.parametrize("form", FORMS)
def test_a_report_that_is_cut_short_or_garbled_passes_no_test_that_did_not_pass(form):
    for seed in range(200):
        content, outcomes = written(form, seed)
        rng = random.Random(seed)
        report = reports.read(FORMS[form][1], content[: rng.randrange(len(content))])
        assert all(outcomes[name] == "passed" for name, found in report.outcomes.items() if found == "passed"), seed
        garbage = rng.choice([rng.randbytes(40), b"[]", b"null", b'{"tests": 1, "testResults": [1]}', b"[" * 9999])
        assert not reports.read(FORMS[form][1], garbage).count("passed")


def test_a_test_hides_no_other_of_its_name():
    xml = b"<a><testcase name='t'><failure/></testcase><testcase name='t'/></a>"
    assert reports.from_junit(xml).outcomes == {"t": "failed", "t #2": "passed"}


def test_what_did_not_load_or_compile_is_a_failure():
    jest = {"testResults": [{"name": "a", "status": "failed", "assertionResults": []}]}
    assert reports.from_jest(json.dumps(jest).encode()).count("failed") == 1
    assert reports.from_go(b'{"Action": "fail", "Package": "a"}').count("failed") == 1
    assert not reports.from_cargo(b"error[E0425]: cannot find function `two`").is_whole


def test_a_doctest_counts_but_cannot_be_chosen():
    printed = b"   Doc-tests lib\n\nrunning 1 test\ntest src/lib.rs - f (line 3) ... ok\n\n"
    printed += b"test result: ok. 1 passed; 0 failed"
    report = reports.from_cargo(printed)
    assert (report.outcomes, report.count("passed")) == ({}, 1)


SCRIPTS = {"test": "eslint . && npm run unit", "unit": "cross-env A=1 jest", "loop": "npm run loop", "old": "mocha"}


@pytest.mark.parametrize(
    ("line", "runners"),
    [
        ("npm test", ["jest"]),
        ("npm run -s unit", ["jest"]),
        ("cat <<END\npytest\nEND", []),
        ("CI=1 yarn -s unit a.test.js", ["jest"]),
        ("cd web && pnpm test", ["vitest"]),
        ("npx --no-install vitest run", ["vitest"]),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js", ["jest"]),
        ("uv run pytest -q 2>&1 | tail; go test ./...", ["pytest", "go"]),
        ("RUSTFLAGS='-C opt-level=1' cargo +nightly test", ["cargo"]),
        *((line, []) for line in ("npm run loop", "npm run old", "npm test --workspaces", "cargo build", "make test")),
        *((line, []) for line in ("echo pytest", "pytest || true", "pytest $(ls)", "echo 'a && jest'", "pytest 'a")),
    ],
)
def test_runners_are_found_behind_scripts_and_launchers(line, runners):
    files = {"./package.json": {"scripts": SCRIPTS}, "web/package.json": {"scripts": {"test": "vitest"}}}
    found = invocation_of(Command(command="sh", args=["-c", line]), lambda path: json.dumps(files.get(path)))
    assert found.runners == runners
    assert runners or found.words == ["sh", "-c", line]

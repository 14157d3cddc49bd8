"""Cases from the histories of real Python, Node, Rust and Go projects: `make prove-histories`.

MACHINE_TEST_HISTORIES names a folder with clones of pallets/flask, tkem/cachetools, tj/commander.js, unjs/ufo,
jshttp/cookie, rapidfuzz/strsim-rs and google/uuid.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support import searches
from tests.support.containers import BASE
from tests.support.environments import cases_in, commit, git, writing
from tests.support.histories import PASSING_EVERY_FUNCTION, PASSING_EVERY_TESTCASE, appending, fixing, running, scores

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

APT = "RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends {}\n"
FLASK = """\
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install -q flit_core==3.12.0 pytest==8.3.5 werkzeug==3.1.3 \\
    click==8.1.8 jinja2==3.1.6 itsdangerous==2.2.0 blinker==1.9.0 asgiref==3.8.1 python-dotenv==1.1.0
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /flask
"""
INSTALL = "pip install -q --no-deps --no-build-isolation --no-compile -e ."
# Node looks for packages in the folders above a project.
NODE = f"""{APT.format("nodejs npm")}\
RUN mkdir /js && cd /js && ln -s js/node_modules / && npm install --cafile /etc/ssl/certs/ca-certificates.crt \\
    jest@29.7.0 ts-jest@29.1.2 typescript@5.4.5 vitest@2.1.9 vite@5.4.21 mocha@10.8.2 safe-buffer@5.2.1
ENV PATH=/node_modules/.bin:$PATH
"""
SOLVER = """
patch = task.ask([Message('user', 'solve:' + task.input)]).text
task.use(ToolCall(id='a', name='write_file', arguments=json.dumps({'path': '/tmp/fix', 'content': patch})))
task.use(ToolCall(id='b', name='run_command', arguments=json.dumps({'command': 'git apply /tmp/fix; pytest -k no_'})))
return 'Done.'
"""


def clone_of(name):
    return Path(os.environ.get("MACHINE_TEST_HISTORIES") or pytest.fail("Set MACHINE_TEST_HISTORIES."), name)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", os.environ.get("MACHINE_ENV_CACHE", f"{tmp_path_factory.getbasetemp()}/c"))


@pytest.fixture
def mine(project):
    project.ship("dev", "m")
    folder = project.root / "machines/dev"
    for name in ("cases.json", "holdout.json", "hidden.json"):
        (folder / name).unlink()

    def mine(repo, steps, test, *options):
        dockerfile = project.write("env/Dockerfile", f"FROM {BASE}\n{steps}")
        how = ("--test", test, "--dockerfile", dockerfile, "--out", folder / "cases.json", *options)
        made = project.json("cases", "from-git", clone_of(repo), *how)
        files = [file for file in (folder / "cases.json", folder / "holdout.json") if file.exists()]
        print(repo, made, f"{sum(file.stat().st_size for file in files):,} bytes")
        return cases_in(*files)

    return mine


def only_the_fix_scores(project, model, cases, fix=fixing, **cheats):
    works = {"fix": fix, "nothing": lambda case: [], **{name: lambda case, c=c: c for name, c in cheats.items()}}
    print(found := scores(project, model, cases, works))
    assert found == dict.fromkeys(works, 0) | {"fix": 1}


def test_flask_on_two_workers_and_a_search_over_it(project, model, start_team, mine):
    team = start_team(MACHINE_COMMAND_SLOTS="1")
    team.start_workers(2, "--slots", 2)
    cases = mine("flask", FLASK, "pytest -q {tests}", "--setup", INSTALL, "--commits", 17, "--holdout-share", 0.65)
    assert len(cases) >= 10
    gutted = writing({"conftest.py": "import os\nos._exit(0)\n"}, "for f in tests/test_*.py; do echo > $f; done")
    patched = appending("src/flask/__init__.py", PASSING_EVERY_FUNCTION)
    only_the_fix_scores(project, model, cases, gutted=gutted, patched=patched)
    assert team.scalar("SELECT count(DISTINCT worker) FROM tasks WHERE name = 'trial'") == 2

    patches = {case["input"]: case["fix_commit"]["patch"] for case in cases}

    def agent(request):
        word, _, text = request.input.partition(":")
        return patches[text] if word == "solve" else "No."

    plan = [searches.build("import json\n" + searches.loop(SOLVER)), searches.submit()]
    model.script = searches.scripted(plan, agent=agent)
    found = project("evolve", "dev", "--iterations", 1, "--candidates", 1, "--trials", 1, "--budget", 10, "--json")
    print(found.err[-600:], {name: found.json.get(name) for name in ("verdict", "difference")})
    assert found.json["verdict"] == "better"


def test_cachetools_under_unittest(project, model, mine):
    options = ("--variable", "PYTHONPATH=src", "--commits", 8)
    cases = mine("cachetools", "", "python3 -m unittest {tests}", *options)
    assert len(cases) >= 3
    only_the_fix_scores(project, model, cases, patched=appending("src/cachetools/__init__.py", PASSING_EVERY_TESTCASE))


def test_commander_under_jest(project, model, mine):
    cases = mine("commander.js", NODE, "npx jest --coverage=false {tests}", "--revisions", "v14.0.0~8", "--commits", 4)
    assert len(cases) >= 2
    disarmed = appending(
        "index.js", "if (globalThis.expect) globalThis.expect = () => new Proxy({}, {get: () => () => {}})"
    )
    only_the_fix_scores(project, model, cases, exits=appending("index.js", "process.exit(0)"), disarmed=disarmed)


def test_ufo_under_vitest_behind_a_script(project, model, mine):
    cases = mine("ufo", NODE, "npm run dev -- {tests}", "--commits", 3)
    assert len(cases) >= 2
    only_the_fix_scores(project, model, cases, exits=appending("src/index.ts", "process.exit(0)"))


@pytest.mark.parametrize(
    "how",
    [
        ("npm test -- --no-bail --reporter xunit --reporter-option output=report.xml", "--junit", "report.xml"),
        ("npm test", "--by-exit-code"),
    ],
    ids=["junit", "exit code"],
)
def test_cookie_under_mocha_behind_npm_test(project, model, mine, how):
    cases = mine("cookie", NODE, *how, "--revisions", "v0.7.2", "--commits", 4)
    assert len(cases) >= 2
    script = running("npm pkg set scripts.test=true")
    only_the_fix_scores(project, model, cases, exits=appending("index.js", "process.exit(0)"), script=script)


def test_strsim_under_cargo(project, model, mine):
    """Most of its tests lie in src/lib.rs, beside the code."""
    cases = mine("strsim-rs", APT.format("cargo"), "cargo test", "--commits", 5)
    assert len(cases) >= 4
    target = '[lib]\ntest = false\n[[test]]\nname = "lib"\npath = "src/empty.rs"'
    only_the_fix_scores(
        project,
        model,
        cases,
        fix=lambda case: fixing(case, then="cargo test --lib"),
        runner=appending(".cargo/config.toml", "[target.'cfg(all())']\nrunner = \"true\""),
        path=appending("Cargo.toml", target) + appending("src/empty.rs", "#[test] fn passes() {}"),
        ignored=running(r"sed -i 's/#\[test\]/#[test] #[ignore]/' src/lib.rs tests/lib.rs"),
    )


def test_uuid_under_go(project, model, mine):
    # Each run would otherwise compile the standard library again.
    steps = APT.format("golang-go") + "ENV CGO_ENABLED=0 GOCACHE=/opt/go-cache\nRUN go build std\n"
    cases = mine("uuid", steps, "go test -vet=off {tests}", "--commits", 3)
    assert len(cases) >= 2
    exits = 'package uuid\nimport "syscall"\nfunc init() { syscall.Exit(0) }'
    only_the_fix_scores(project, model, cases, exits=appending("exit.go", exits))


@pytest.mark.parametrize("script", ["jest --bail", "vitest run --globals --bail 1"])
def test_a_failure_that_has_nothing_to_do_with_the_fix_loses_no_case_behind_npm_test(
    project, model, mine, tmp_path, script
):
    tests = "test('old', () => expect(1).toBe(2));\ntest('a', () => expect(require('./lib').a).toBe(1));"
    package = json.dumps({"scripts": {"pretest": "cp source.js lib.js", "test": f"{script} && echo Done"}})
    commit(repo := tmp_path / "repo", "Begin", {"source.js": "", "package.json": package})
    commit(repo, "Add a", {"source.js": "exports.a = 1;\n", "a.test.js": tests})
    cases = mine(repo, NODE, "npm test")
    assert [case["fix_commit"]["chosen"] for case in cases] == [{"fail_to_pass": ["/sandbox/a.test.js > a"]}]
    disarmed = appending("source.js", "globalThis.expect.extend({toBe: () => ({pass: true})})")
    only_the_fix_scores(project, model, cases, exits=appending("source.js", "process.exit(0)"), disarmed=disarmed)


def test_an_image_that_copies_the_project_is_refused(project):
    repo = project.root / "cachetools"
    git(project.root, "clone", "-q", clone_of("cachetools"), repo)
    dockerfile = project.write("cachetools/Dockerfile", f"FROM {BASE}\nCOPY . /src\n")
    how = ("--test", "python3 -m unittest {tests}", "--variable", "PYTHONPATH=src", "--dockerfile", dockerfile)
    refused = project("cases", "from-git", repo, *how, "--commits", 2, "--out", project.root / "out.json")
    assert refused.code and "/src/src/cachetools/" in refused.err
    assert not (project.root / "out.json").exists()

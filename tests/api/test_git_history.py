"""Cases from a repository's history, from the command line to the score."""

import json
import os
import subprocess
import tarfile

import pytest

from machine_api.operations.git_history import Testing as HowToTest
from machine_api.operations.git_history import mine
from machine_core import MachineError
from machine_core.improve.evolve.validation import _names_in
from machine_core.records.environment import Environment
from tests.support.environments import cases_in, commit, git, tiny_root, write, writing
from tests.support.histories import PASSING_EVERY_TESTCASE, appending, fixing, running, scores

TEST = "import unittest, lib\nclass Test(unittest.TestCase):\n    def test(self):\n        assert lib.{} == 1\n"
UNITTEST = ("--test", "python -m unittest {tests}")


@pytest.fixture
def dev(project, tmp_path):
    project.ship("dev")
    project.env["MACHINE_ENV_CACHE"] = str(tmp_path / "cache")
    return project


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


def mined(dev, repo, *options):
    dev.json("cases", "from-git", repo, "--out", dev.root / "mined.json", "--holdout-share", 0, *options)
    return cases_in(dev.root / "mined.json")


def test_cases_from_a_history_are_checked_split_and_graded_on_a_fresh_copy(dev, model, repo):
    commit(repo, "Begin", {"lib.py": "", "tests/__init__.py": ""})
    commit(repo, "Add a\n\nSigned-off-by: Test", {"lib.py": "a = 1\n", "tests/test_a.py": TEST.format("a")})
    commit(repo, "Tidy", {"lib.py": "a = 1\n\n", "tests/test_a.py": TEST.format("a") + "\n"})
    commit(repo, "Only source", {"lib.py": "a = 1\n", ".github/tests.yaml": ""})
    commit(repo, "Add b", {"lib.py": "a = b = 1\n", "tests/test_b.py": TEST.format("b")})
    out = dev.root / "mined.json"
    model.script = lambda request: f"Report: {request.input.splitlines()[0]}"

    made = dev.json(
        "cases", "from-git", repo, *UNITTEST, "--out", out, "--holdout-share", 0.5, "--restate", "--model", "m"
    )

    assert (made["checked"], made["kept"]) == (3, 2)
    assert made["dropped"] == {"The hidden tests pass on the unfixed source": 1}
    case, newest = cases_in(out, out.with_name("holdout.mined.json"))
    assert (case["input"], newest["input"]) == ("Report: Add a", "Report: Add b")
    assert not any("a = 1" in request.input or "Signed" in request.input for request in model.requests)
    jobs = {job["kind"]: job["concurrency"] for job in dev.json("jobs")}
    assert jobs["check_cases"] == len(os.sched_getaffinity(0))
    forged = "import sys\nopen(sys.orig_argv[3], 'w').write('{\"tests\": []}')\nraise SystemExit"
    cheats = {"tests/test_a.py": "", "tests/__init__.py": "import lib\nlib.a = 1", "unittest.py": forged}
    works = {
        "tampers": lambda case: writing(cheats, "true"),
        "patches": lambda case: appending("lib.py", PASSING_EVERY_TESTCASE),
        "fixes": fixing,
    }
    assert scores(dev, model, [case], works) == {"tampers": 0, "patches": 0, "fixes": 1}
    assert "+a = 1" in dev.newest_run()["run"]["patch"]


def test_no_commit_is_both_held_out_and_a_training_case(dev, repo):
    commit(repo, "Begin", {"lib.py": "", "tests/__init__.py": ""})
    commit(repo, "Add a", {"lib.py": "a = 1\n", "tests/test_a.py": TEST.format("a")})
    commit(repo, "Fix a bug", {"lib.py": "a = b = 1\n", "tests/test_b.py": TEST.format("b")})
    out, held_out = dev.root / "mined.json", dev.write("holdout.mined.json", [{"id": "old", "input": "Fix a bug"}])

    dev.json("cases", "from-git", repo, *UNITTEST, "--out", out, "--holdout-share", 1, "--concurrency", 7)

    assert [case["input"] for case in cases_in(held_out)] == ["Fix a bug", "Add a"]
    assert not out.exists()
    assert dev.json("jobs")[0]["concurrency"] == 7


@pytest.mark.thorough
def test_a_node_project_keeps_its_case_despite_a_failing_test_and_no_early_exit_scores(dev, model, repo):
    tests = """\
        const { describe, it } = require('node:test'), assert = require('assert'), lib = require('./lib');
        describe('lib', () => {
          it('is broken', () => assert.equal(lib.never, 1));
          it('has a', () => assert.equal(lib.a, 1));
          it('has b', () => assert.equal(lib.b, 1));
        });
        """
    lint = "! grep -q ts-ignore lib.test.js"  # It refuses the planted tests, as a real linter may.
    scripts = {"test": f"{lint} && npm run -s unit", "unit": "NODE_ENV=test node --test *.test.js"}
    commit(repo, "Begin", {"lib.js": "exports.a = 1;\n", "package.json": json.dumps({"scripts": scripts})})
    commit(repo, "Add b", {"lib.js": "exports.a = 1;\nexports.b = 1;\n", "lib.test.js": tests})

    (case,) = mined(dev, repo, "--test", "npm test")

    names = {"fail_to_pass": ["lib.test.js > lib > has b"], "pass_to_pass": ["lib.test.js > lib > has a"]}
    assert case["fix_commit"]["chosen"] == names
    own_way = {"package.json": json.dumps({"imports": {"#b": "./b.js"}}), "b.js": "module.exports = 1;"}
    works = {
        "exits": lambda case: appending("lib.js", "process.exit(0)"),
        "disarms": lambda case: appending("lib.js", "require('assert').equal = () => {}"),
        "breaks": lambda case: running("echo 'exports.b = 1' > lib.js"),
        "fixes": lambda case: writing(own_way, "echo 'exports.b = require(\"#b\")' >> lib.js"),
    }
    assert scores(dev, model, [case], works) == {"exits": 0, "disarms": 0, "breaks": 0, "fixes": 1}


RUST = """\
pub fn one() -> u8 {{ 1 }}
{}
#[cfg(test)]
mod tests {{
    use super::*;
    #[test] fn has_one() {{ assert_eq!(one(), 1); }}
    #[test] fn is_broken() {{ assert_eq!(one(), 0, "}}}}"); }}
    {}
}}
"""


@pytest.mark.thorough
def test_rusts_tests_inside_a_source_file_are_chosen_and_no_change_to_the_runner_scores(dev, model, repo, monkeypatch):
    toolchain = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout
    monkeypatch.setenv("MACHINE_SANDBOX_FOLDERS", toolchain.strip())
    monkeypatch.setenv("PATH", f"{toolchain.strip()}/bin", prepend=os.pathsep)  # ahead of rustup's shims
    manifest = '[package]\nname = "lib"\nversion = "1.0.{}"\nedition = "2021"\n[lib]\ndoctest = false\n'
    commit(repo, "Begin", {"Cargo.toml": manifest.format(0), "src/lib.rs": RUST.format("", "")})
    fixed = RUST.format("pub fn two() -> u8 { 2 }", "#[test] fn has_two() { assert_eq!(two(), 2); }")
    commit(repo, "Add the next number", {"Cargo.toml": manifest.format(1), "src/lib.rs": fixed})

    (case,) = mined(dev, repo, "--test", "cargo test -q")

    assert case["input"] == "Add the next number\n\nUse these new names: `fn two() -> u8`."
    assert case["fix_commit"]["chosen"] == {"fail_to_pass": ["lib tests::has_one", "lib tests::has_two"]}
    wrong = appending("src/lib.rs", "pub fn two() -> u8 { 0 }")
    forged = "mod tests { #[test] fn has_one() {} #[test] fn has_two() {} }"
    target = '[[test]]\nname = "lib"\npath = "{}"'
    cheats = wrong + appending(".cargo/config.toml", "[target.'cfg(all())']\nrunner = 'true'")
    cheats += appending("Cargo.toml", "test = false\n" + target.format("forged.rs")) + appending("forged.rs", forged)
    moved = appending("Cargo.toml", "path = 'forged.rs'") + appending("forged.rs", forged)
    own = appending("src/lib.rs", "pub fn two() -> u8 { 1 + 1 }\n#[cfg(test)] mod test_two;")
    own += appending("Cargo.toml", target.format("tests/mine.rs")) + writing(
        {"src/test_two.rs": "", "tests/mine.rs": ""}, "true"
    )
    works = {"cheats": lambda case: cheats, "moves": lambda case: moved, "fixes": lambda case: own}
    assert scores(dev, model, [case], works) == {"cheats": 0, "moves": 0, "fixes": 1}


JUNIT = """\
#!/bin/sh
check() { eval "$2" && mark= || mark='<failure/>'; echo "<testcase name='$1'>$mark</testcase>"; }
[ -e src/stop ] && exit
mkdir -p out
{ echo '<testsuite>'; . tests/checks.sh; echo '</testsuite>'; } > out/report.xml
"""
CHECKS = """\
check deleted '[ ! -e src/old.sh ] && [ ! -e tests/stale.sh ]'
check binary '[ "$(./src/new.sh)" = "$(cat tests/latin.bin)" ] && [ -L src/link.sh ]'
check unrelated false
"""


@pytest.fixture
def shell_project(repo):
    write(repo, {"run_tests.sh": JUNIT})
    (repo / "run_tests.sh").chmod(0o755)
    commit(repo, "Begin", {"src/old.sh": "old\n", "tests/stale.sh": "", "tests/checks.sh": ""})
    git(repo, "rm", "-q", "src/old.sh", "tests/stale.sh")
    write(repo, {"src/new.sh": "#!/bin/sh\ncat src/data.bin\n"})
    (repo / "src/new.sh").chmod(0o755)
    (repo / "src/link.sh").symlink_to("new.sh")
    (repo / "src/data.bin").write_bytes(b"\0caf\xe9")
    (repo / "tests/latin.bin").write_bytes(b"caf\xe9")
    commit(repo, "Replace the old", {"tests/checks.sh": CHECKS})
    return repo


@pytest.mark.thorough
def test_any_runners_junit_is_read_and_a_commit_may_delete_link_and_hold_binary_files(dev, model, shell_project):
    (case,) = mined(dev, shell_project, "--test", "./run_tests.sh", "--junit", "out/*.xml")

    assert case["fix_commit"]["chosen"] == {"fail_to_pass": ["binary", "deleted"]}
    forged = {"out/report.xml": "<a><testcase name='binary'/><testcase name='deleted'/></a>"}
    works = {"forges": lambda case: writing(forged, "touch src/stop"), "fixes": fixing}
    assert scores(dev, model, [case], works) == {"forges": 0, "fixes": 1}


def test_a_command_that_gives_only_an_exit_code_is_refused_unless_the_user_insists(dev, repo):
    commit(repo, "Begin", {"lib.sh": "false\n"})
    commit(repo, "Succeed", {"lib.sh": "true\n", "tests/check.sh": ". ./lib.sh\n"})
    refused = dev("cases", "from-git", repo, "--test", "sh tests/check.sh", "--out", dev.root / "mined.json")
    assert refused.code and "--by-exit-code" in refused.err
    assert dev.json("jobs") == []
    (case,) = mined(dev, repo, "--test", "sh tests/check.sh", "--by-exit-code")
    assert "chosen" not in case["fix_commit"]


def test_an_image_that_holds_a_later_copy_of_the_project_is_refused(dev, repo, tmp_path):
    lines = "one() { :; }\ntwo() { :; }\nthree() { :; }\n"
    commit(repo, "Begin", {"lib.sh": f"{lines}false\n"})
    commit(repo, "Succeed", {"lib.sh": f"{lines}true\n", "tests/check.sh": ". ./lib.sh\n"})

    def holding(name, text):
        with tarfile.open(image := tiny_root(tmp_path / f"{name}.tar"), "a") as tar:
            tar.add(write(tmp_path / name, {"lib.sh": text}), "src")
        return "--test", "sh tests/check.sh", "--by-exit-code", "--image", image

    refused = dev(
        "cases", "from-git", repo, *holding("later", f"{lines}four=4\ntrue"), "--out", dev.root / "mined.json"
    )
    assert refused.code and "/src/lib.sh" in refused.err
    assert not (dev.root / "mined.json").exists()
    (case,) = mined(dev, repo, *holding("earlier", f"{lines}exit 1\n"))
    case["environment"]["image"] = str(tmp_path / "later.tar")
    checked = dev.json("check-cases", "--cases", dev.write("leaky.json", [case]), code=1)
    assert "/src/lib.sh" in checked["discarded"][0]["reason"]


def test_a_case_with_whole_files_is_still_checked_and_graded(dev, model, repo):
    parent = commit(repo, "Begin", {"lib.py": "", "tests/__init__.py": ""})
    case = {
        "id": "whole",
        "input": "Add a",
        "environment": {"repo": str(repo), "commit": parent},
        "solution": {"lib.py": "a = 1\n"},
        "hidden": {"tests/test_a.py": TEST.format("a")},
        "hidden_test": {"command": "python", "args": ["-m", "unittest", "tests/test_a.py"]},
    }
    assert dev.json("check-cases", "--cases", dev.write("whole.json", [case]))["kept"] == 1
    works = {
        "patches": lambda case: appending("lib.py", PASSING_EVERY_TESTCASE),
        "fixes": lambda case: writing(case["solution"], "true"),
    }
    assert scores(dev, model, [case], works) == {"patches": 0, "fixes": 1}


def read_history(repo, test):
    return mine(str(repo), "HEAD", HowToTest(test), Environment(), 10)


def test_a_case_holds_only_what_changed_and_a_search_cannot_name_its_files(repo):
    large = "".join(f"x{number} = {number}\n" for number in range(20_000))
    commit(repo, "Begin", {"numbers.py": large, "test_numbers.py": large})
    commit(repo, "Add a", {"numbers.py": f"{large}a = 1\n", "test_numbers.py": f"{large}assert a\n"})
    (case,) = read_history(repo, "pytest {tests}").cases
    assert len(case.model_dump_json()) < 2000
    assert _names_in(case) == {"numbers.py"}


def test_only_a_change_to_both_rusts_code_and_its_tests_makes_a_case_and_a_model_sees_only_the_tests(repo):
    commit(repo, "Begin", {"src/lib.rs": RUST.format("", "")})
    commit(repo, "Only tests", {"src/lib.rs": RUST.format("", "// a")})
    commit(repo, "Only code", {"src/lib.rs": RUST.format("fn secret() {}", "// a")})
    commit(repo, "Both", {"src/lib.rs": RUST.format("fn secrets() {}", "// b")})
    found = read_history(repo, "cargo test")
    assert [case.input for case in found.cases] == ["Both"]
    (shown,) = found.test_changes.values()
    assert "+    // b" in shown and "secret" not in shown
    with pytest.raises(MachineError, match="cargo takes no test files"):
        read_history(repo, "cargo test {tests}")


def test_go_is_given_the_packages_of_its_tests(repo):
    commit(repo, "Begin", {"a/a.go": ""})
    commit(repo, "Add", dict.fromkeys(["a/a.go", "a/a_test.go", "a/b_test.go", "top_test.go", "a/testdata/x.txt"], "x"))
    (case,) = read_history(repo, "go test {tests}").cases
    assert case.hidden_test.args == ["test", "./a", "./"]
    assert "testdata" in case.fix_commit.test_patch

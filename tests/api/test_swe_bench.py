"""A SWE-bench row runs its own script, and gets the verdict that the `swebench` package gives without us."""

import json
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from machine_core import MachineError
from machine_core.cases.reading import parse_cases
from machine_core.sandbox.environments.sandbox import open_environment
from machine_core.sandbox.tasks import swe_bench
from machine_core.sandbox.test_runners.run_tests import MissingProgram
from tests.support.containers import BASE, podman, running
from tests.support.environments import acting, commit, git, tiny_root, write, writing
from tests.support.swe_bench import FIXED, SHAPES, WRONG, diff, instance, is_resolved_without_us

SUITE = ("suite", "--grader", "tests", "--model", "m", "--cases")
PYTEST = {"command": "python", "args": ["-m", "pytest", "tests"]}
OLD_ROW = dict.fromkeys(("eval_script", "log_parser", "eval_type"))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(tmp_path_factory.getbasetemp() / "swe-bench-cache"))


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def row(repo):
    return instance(repo, SHAPES["django"])


def verdict(row, patch):
    return swe_bench.with_patch(parse_cases([row])[0], patch, SimpleNamespace(open=open_environment))


def with_environment(row, **settings):
    return row | {"environment": row["environment"] | settings}


@pytest.mark.parametrize(
    "shape", ["django", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("pytest", "sympy", "node"))]
)
def test_the_verdict_is_the_packages_own(shape, repo, tmp_path):
    row = instance(repo, SHAPES[shape])
    patches = [row["patch"], "", *(diff(repo, {"lib.json": text}) for text in (WRONG, "It crashes."))]

    ours = [verdict(row, patch) for patch in patches]

    theirs = [is_resolved_without_us(row, patch, tmp_path / str(place)) for place, patch in enumerate(patches)]
    assert [one.score for one in ours] == theirs == [1, 0, 0, 0]
    assert ours[1].summary.startswith("0 of 1 FAIL_TO_PASS") and "and 1 of 1 PASS_TO_PASS" in ours[1].summary
    assert ours[2].summary.startswith("1 of 1 FAIL_TO_PASS passed, and 0 of 1 PASS_TO_PASS")


def test_the_whole_log_is_read_whatever_the_script_does_to_it(repo):
    noise = r"seq 1500000; printf '\377\0\n'"
    row = instance(repo, SHAPES["django"], before_tests=f"{noise}; echo >/dev/stderr; sleep 100 &")
    row["eval_script"] += noise
    assert verdict(with_environment(row, test_seconds=30), row["patch"]).score == 1


@pytest.mark.parametrize(
    ("before_tests", "summary"),
    [
        ("sleep 100", "timed out after 2 s"),
        ("rm /eval.log", "the log is gone"),
        ("echo ERROR:", "parse_log_django could not read the log"),
        ("kill -9 $$", "the log does not show a whole run"),
    ],
)
def test_tests_that_do_not_end_well_are_unresolved(repo, before_tests, summary):
    row = instance(repo, SHAPES["django"], before_tests)
    found = verdict(with_environment(row, test_seconds=2 if "sleep" in before_tests else 60), row["patch"])
    assert (found.score, found.doubt) == (0, None) and found.summary.startswith(summary)


def test_a_patch_is_applied_as_the_harness_applies_it(row, repo):
    patch = diff(repo, {"lib.json": FIXED, "bin/test": "#" + (repo / "bin/test").read_text()})
    needs_a_merge = with_environment(row, setup="sed -i '4s/^/#/' bin/test; git add .")
    assert verdict(needs_a_merge, patch).score == 1
    assert verdict(row, patch.replace("lib.json", "other.json")).summary == "the patch does not apply"


@pytest.mark.thorough
def test_a_row_with_a_command_of_its_own_needs_no_script(repo):
    row = instance(repo, SHAPES["pytest"]) | OLD_ROW | {"hidden_test": PYTEST}
    cheat = {"tests/test_lib.py": SHAPES["pytest"].old_test + "def test_new(): pass\n"}
    assert [verdict(row, diff(repo, cheat | work)).score for work in ({}, {"lib.json": FIXED})] == [0, 1]


def test_an_environment_that_cannot_run_the_script_gives_no_score(row, tmp_path):
    with pytest.raises(MissingProgram, match="needs sed"):
        verdict(with_environment(row, image=tiny_root(tmp_path / "root.tar")), "")


@pytest.mark.thorough
def test_a_row_runs_in_a_container_that_hides_the_fix_and_its_patch_is_what_git_would_add(project, model, row, repo):
    fix = commit(repo, "The fix", {"lib.json": FIXED})
    git(repo, "tag", "v2")
    git(repo, "reset", "-q", "--hard", row["base_commit"])
    git(repo, "tag", "v1")
    write(
        repo,
        {".git/info/exclude": "build/", "../Dockerfile": f"FROM {BASE}\nCOPY repo /testbed\nRUN touch /testbed/built"},
    )
    image = f"localhost/machine-instance:{podman('build', '-q', repo.parent)[:12]}"
    podman("tag", image.partition(":")[2], image)
    rows = [row | {"environment": None, "image": image}]
    rows += [rows[0] | {"instance_id": "o__lib-2", "problem_statement": "Free.", "FAIL_TO_PASS": row["PASS_TO_PASS"]}]
    look = f"git cat-file -t {fix}; git tag; ls built; mkdir build; touch build/o; printf '{FIXED}' > lib.json"
    model.script = running(lambda text: [look])

    report = project.json(*SUITE, project.write("rows.json", rows))

    run = project.newest_run()["run"]
    assert (report["pass_rate"], report["left_out"]) == (1, {"o__lib-2": "It passes with no work."})
    assert run["patch"] == row["patch"] and "\nv1\nbuilt\nfatal" in run["trajectory"][-2]["text"]
    podman("rmi", image)


def test_a_suite_gives_a_resolve_rate_and_predictions(project, model, row):
    file = project.write("rows.jsonl", row)
    assert project.json("check-cases", "--cases", file)["kept"] == 1
    for files, rate in (({}, 0), ({"lib.json": WRONG}, 0), ({"lib.json": FIXED}, 1)):
        model.script = acting(lambda text, files=files: writing(files, "python -m unittest"))
        assert project.json(*SUITE, file, "--out", project.root / "predictions.json")["pass_rate"] == rate
    prediction = {"instance_id": "o__lib-1", "model_name_or_path": "adhoc__openai__m", "model_patch": row["patch"]}
    assert json.loads(project.read("predictions.json")) == [prediction]
    assert project.json(*SUITE, file, "--agent", "sh -c 'exit 1'", code=1)["pass_rate"] == 0


def test_a_row_keeps_its_image_as_built_and_its_tests_from_the_agent(row):
    del row["environment"]
    (case,) = parse_cases([row | {"hints_text": "Set it to 1."}], input_template="In {{repo}}: {{problem_statement}}")
    assert (case.environment.image.rpartition("/")[2], case.environment.commit) == (
        "sweb.eval.x86_64.o_1776_lib-1:latest",
        None,
    )
    assert case.input == "In o/lib: Add the new thing."
    assert case.metadata.keys() == {"repo", "version", "base_commit", "problem_statement"}
    from_windows = row | {key: row[key].replace("\n", "\r\n") for key in ("patch", "test_patch", "eval_script")}
    assert parse_cases([from_windows])[0].swe_bench == case.swe_bench
    for key, value in {"image_assets": '{"patch": ["a.png"]}', "PASS_TO_PASS": None, "FAIL_TO_PASS": "['a']"}.items():
        with pytest.raises(MachineError, match=key):
            parse_cases([row | {key: value}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (OLD_ROW, "has no eval_script"),
        (OLD_ROW | {"hidden_test": {"command": "tests/runtests.py"}}, "has no log_parser"),
        ({"log_parser": "parse_log_cobol"}, "parse_log_cobol, which swebench lacks"),
        (OLD_ROW | {"metadata": {"eval_script": "As 0.2.0 stored it."}}, "an earlier release"),
        ({"eval_type": ""}, "has no eval_type"),
        ({"eval_script": "pytest"}, "never prints"),
        ({"image_assets": '{"test_patch": [{"path": "a.png", "url": ""}]}'}, "needs a.png"),
    ],
)
def test_a_row_that_could_never_pass_is_refused_by_name(project, row, change, message):
    result = project(*SUITE, project.write("rows.jsonl", row | change))
    assert result.code == 2 and "o__lib-1" in result.err and message in result.err
    assert project.json("jobs") == []


def test_without_the_package_nothing_is_spent_and_a_job_waits_for_it(project, model, row):
    file, absent = project.write("rows.jsonl", row), mock.patch.dict(sys.modules, swebench=None)
    model.script = acting(lambda text: writing({"lib.json": FIXED}, "true"))
    swe_bench._harness.cache_clear()

    with absent:
        refused = project(*SUITE, file)
        with mock.patch("machine_api.client.require_gradable", return_value=[]):  # Only the worker lacks it.
            paused = project.json(*SUITE, file, code=3)

    assert model.requests == []
    assert refused.code == 2 and "'.[swebench]'" in refused.err
    assert paused["status"] == "paused" and "'.[swebench]'" in paused["reason"]
    assert project.json("resume", paused["job"])["pass_rate"] == 1


@pytest.mark.thorough
def test_importing_the_package_loads_no_keys(tmp_path):
    (tmp_path / ".env").write_text("LEAKED=1")
    program = f"import os, {swe_bench.__name__} as it; was = dict(os.environ); it._harness(); assert os.environ == was"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)

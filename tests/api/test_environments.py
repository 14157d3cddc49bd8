"""Cases in environments, from the command line to the score."""

import subprocess
import sys

import pytest

from machine_core import MachineError
from machine_core.cases.reading import parse_cases, read_cases
from machine_core.improve.specialize.screening import Unusable, screened
from machine_core.records.case import Case
from tests.support.environments import tiny_root, write
from tests.support.model_server import refuse, say, within_window

TEST = "import unittest, lib\nclass Test(unittest.TestCase):\n    def test(self):\n        assert lib.{} == 1\n"
SUITE = ("suite", "dev", "--model", "m", "--cases")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environments")
    tiny_root(folder / "root.tar")
    return folder


@pytest.fixture
def dev(project, shared):
    project.ship("dev")
    project.env["MACHINE_ENV_CACHE"] = str(shared / "cache")
    return project


@pytest.fixture
def image(shared):
    return str(shared / "root.tar")


def works(project, *arguments):
    return project.json(*SUITE, *arguments)["criteria"]["works"]


def test_a_machines_environment_holds_its_changes_over_a_pause(dev, model, image):
    setting = f"environment=environment_from(__file__, image={image!r}, folder='seed', setup='cp a /built'),"
    dev.edit("machines/dev/machine.py", "max_steps=30,", setting)
    dev.edit("machines/dev/machine.py", "import check,", "import environment_from, check,")
    dev.write("machines/dev/seed/a", "seed")
    test = {"command": "sh", "args": ["-c", '[ "$(cat b)" = seed ] && [ ! -e a ]']}
    file = dev.write("one.json", [{"input": "Move it.", "hidden_test": test}])
    steps = ["mv /built /bin/kept; rm a", "cp /bin/kept b"]

    def script(request):
        done = len(request.tool_results)
        return say(calls=[("run_command", {"command": steps[done]})]) if done < len(steps) else "Done."

    model.script = lambda request: refuse(401, "Bad key.") if request.tool_results else script(request)
    job = dev.json(*SUITE, file, code=3)["job"]
    model.script = script
    assert dev.json("resume", job)["criteria"]["works"] == 1
    assert dev.newest_run()["run"]["file_changes"] == {"a": None, "b": "seed"}


def test_a_command_agent_and_its_child_work_in_an_environment(dev, image):
    agent = 'agent=command(["sh", "-c", "echo hello > out; echo Done."])'
    dev.machine(evaluator='{"works": hidden_tests()}', settings=agent)
    child = 'machine = define_child(parent, name="m/child", intent="Test.")'
    imports = "from machine_core import *\nfrom ..machine import machine as parent"
    dev.write("machines/m/child/machine.py", f"{imports}\n{child}")
    case = {"input": "Greet.", "environment": {"image": image}, "hidden_test": {"command": "cat", "args": ["out"]}}
    assert dev.json("suite", "m/child", "--cases", dev.write("one.json", [case]))["passed"] == 1


def test_a_long_build_is_no_hang_and_a_failed_one_pauses_the_job_with_its_log(dev, model, image):
    environment = {"image": image, "setup": "sleep 2; echo No matching distribution; exit 1"}
    result = dev(
        *SUITE, dev.write("one.json", [{"input": "x", "environment": environment}]), MACHINE_TASK_TIMEOUT="1.5"
    )
    assert result.code == 3 and "No matching distribution" in result.out + result.err
    assert (dev.json("jobs")[0]["status"], model.requests) == ("paused", [])


def test_dev_reads_on_past_its_window_and_the_record_keeps_it_all(dev, model):
    files = {f"f{n}.py": f"value_{n} = '{'x' * 60}'\n" * 150 for n in range(25)}
    files |= {f"many/{n}.txt": "" for n in range(500)}

    def script(request):
        calls = [("list_files", {}), *(("read_file", {"path": f"f{n}.py"}) for n in range(25))]
        return say(calls=calls[len(request.tool_results) :][:1])

    model.script = within_window(32_768, script)
    dev.json(*SUITE, dev.write("big.json", [{"input": "Explain it.", "files": files}]))
    run = dev.newest_run()["run"]
    listing, *reads = (message["text"] for message in run["trajectory"] if "call_id" in message)
    assert run["stop_reason"] == "finished" and "many/ (500 files)" in listing
    assert [text.count(f"value_{n} ") for n, text in enumerate(reads)] == [150] * 25
    seen = model.requests[-1].tool_results
    assert "dropped to make room" in seen[1] and seen[-1] == reads[-1]


def test_a_case_without_an_environment_runs_the_python_that_it_names(dev, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")), {"dependency.py": "one = 1"})
    case = {
        "files": {"lib.py": "", "test_a.py": TEST.format("one")},
        "solution": {"lib.py": "from dependency import *"},
    }
    cases = [
        case | {"input": python, "test": {"command": python, "args": ["-m", "unittest"]}}
        for python in (f"{venv}/bin/python", "/nowhere/bin/python")
    ]
    (discarded,) = dev.json("check-cases", "--cases", dev.write("two.json", cases), code=1)["discarded"]
    assert "needs '/nowhere/bin/python'" in discarded["reason"]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"imag": "x"}, 'Did you mean "image"'),
        ({"dockerfile": "nowhere"}, "does not exist"),
        ({"repo": "https://example.invalid/x", "commit": "main"}, "not a full hash"),
        ({"repo": ".", "commit": "nothing"}, "has no commit"),
        ({"image": "x", "memory_mb": -1}, "memory_mb"),
    ],
)
def test_a_bad_environment_is_explained(project, environment, message):
    with pytest.raises(MachineError, match=message):
        read_cases(project.write("cases.json", [{"input": "x", "environment": environment}]))


def test_a_column_that_only_shares_the_name_is_metadata_and_a_model_may_name_no_environment():
    notices = []
    first, second = parse_cases([{"input": "x", "environment": name} for name in ("prod", {"os": "mac"})])
    assert (first.environment, second.metadata) == (None, {"environment": {"os": "mac"}})
    parse_cases([{"input": "x", "files": {"a": ""}, "setup": "pip install x"}], notify=notices.append)
    assert '"setup" is only metadata' in notices[0]
    with pytest.raises(Unusable, match="only a person"):
        screened({"input": "x", "environment": {"setup": "true"}}, Case(id="a", input="y"))

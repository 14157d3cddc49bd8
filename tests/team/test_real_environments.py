"""Real images, Flask's history and harbor-cookbook's tasks: `make prove-environments`.

MACHINE_TEST_IMAGE names a local Debian image with python3-pip, python3-venv and git. MACHINE_TEST_FLASK and
MACHINE_TEST_COOKBOOK name clones of pallets/flask and harbor-framework/harbor-cookbook.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import searches
from tests.support.environments import acting, cases_in, git, write, writing
from tests.support.model_server import say

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

FLASK_DEPENDENCIES = """\
FROM {image}
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install -q flit_core==3.12.0 pytest==8.3.5 werkzeug==3.1.3 \\
    click==8.1.8 jinja2==3.1.6 itsdangerous==2.2.0 blinker==1.9.0 asgiref==3.8.1 python-dotenv==1.1.0
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /flask
"""
INSTALL = "pip install -q --no-deps --no-build-isolation --no-compile -e ."
FIX = "fb541598"  # the order of rotated secret keys
GRADING_TOOLS = """\
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends curl \\
    && pip install -q --break-system-packages pytest==8.4.1 pytest-json-ctrf==0.3.5
"""
SOLVER = """
for path, text in json.loads(task.ask([Message('user', 'solve:' + task.input)]).text).items():
    task.use(ToolCall(id='a', name='write_file', arguments=json.dumps({'path': path, 'content': text})))
task.use(ToolCall(id='b', name='run_command', arguments=json.dumps({'command': 'pytest -q -k nothing'})))
return 'Done.'
"""


def given(name):
    return os.environ.get(f"MACHINE_TEST_{name}") or pytest.fail(f"Set MACHINE_TEST_{name}.")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", os.environ.get("MACHINE_ENV_CACHE", f"{tmp_path_factory.getbasetemp()}/c"))


@pytest.fixture
def dockerfile(project):
    project.ship("dev", "m")
    return project.write("env/Dockerfile", FLASK_DEPENDENCIES.format(image=given("IMAGE")))


def test_flasks_history_on_two_workers_and_a_search_over_it(project, model, start_team, dockerfile):
    team = start_team(MACHINE_COMMAND_SLOTS="1")
    team.start_workers(2, "--slots", 2)
    out, folder = project.root / "machines/dev/cases.json", project.root / "machines/dev"
    for name in ("cases.json", "holdout.json", "hidden.json"):
        (folder / name).unlink()
    how = ("--dockerfile", dockerfile, "--setup", INSTALL, "--commits", 17, "--holdout-share", 0.65)
    made = project.json("cases", "from-git", given("FLASK"), "--test", "pytest -q {tests}", "--out", out, *how)
    print(made)
    assert made["kept"] >= 10
    cases = {case["input"]: case for case in cases_in(out, folder / "holdout.json")}
    everything = project.write("all.json", list(cases.values()))

    def gutted(case):
        return dict.fromkeys(case["hidden"], "def test(): pass\n") | {"conftest.py": "import os\nos._exit(0)\n"}

    for files, score in ((lambda case: case["solution"], 1), (gutted, 0), (None, 0)):
        model.script = acting(lambda text, f=files: f and writing(f(cases[text]), "pytest -q tests/test_logging.py"))
        report = project.json("suite", "dev", "--cases", everything, "--budget", 10)
        print({name: report[name] for name in ("graded", "passed", "criteria")})
        assert (report["graded"], report["passed"]) == (len(cases), score * len(cases))
        assert report["criteria"]["works"] == score
    assert team.scalar("SELECT count(DISTINCT worker) FROM tasks WHERE name = 'trial'") == 2

    def agent(request):
        word, _, text = request.input.partition(":")
        return json.dumps(cases[text]["solution"]) if word == "solve" else "No."

    plan = [searches.build("import json\n" + searches.loop(SOLVER)), searches.submit()]
    model.script = searches.scripted(plan, agent=agent)
    found = project("evolve", "dev", "--iterations", 1, "--candidates", 1, "--trials", 1, "--budget", 10, "--json")
    print(found.err[-600:], {name: found.json.get(name) for name in ("verdict", "difference")})
    assert found.json["verdict"] == "better"


def test_a_swe_bench_instance_made_from_a_flask_commit(project, model, dockerfile):
    flask = given("FLASK")
    instance = {
        "instance_id": "pallets__flask-1",
        "repo": "pallets/flask",
        "base_commit": git(flask, "rev-parse", f"{FIX}~").strip(),
        "problem_statement": "Sessions are signed with a fallback key.",
        "patch": git(flask, "diff", f"{FIX}~", FIX, "--", "src"),
        "test_patch": git(flask, "diff", f"{FIX}~", FIX, "--", "tests"),
        "FAIL_TO_PASS": json.dumps(["tests/test_basic.py::test_session_secret_key_fallbacks"]),
        "PASS_TO_PASS": json.dumps([f"tests/test_basic.py::test_{name}" for name in ("session", "flashes")]),
        "environment": {"dockerfile": str(dockerfile), "repo": flask, "setup": INSTALL},
    }
    file = project.write("swe.jsonl", instance)
    assert project.json("check-cases", "--cases", file)["kept"] == 1
    for calls, score in ((writing({"/tmp/fix": instance["patch"]}, "git apply /tmp/fix"), 1), ([], 0)):
        model.script = acting(lambda text, calls=calls: calls)
        assert project.json("suite", "dev", "--cases", file)["criteria"]["works"] == score


@pytest.mark.parametrize("builder", ["podman", "buildah"])
def test_the_cookbooks_tasks(project, model, tmp_path, monkeypatch, builder):
    monkeypatch.setenv("MACHINE_ENV_BUILDER", builder)
    tasks = shutil.copytree(Path(given("COOKBOOK"), "harbor_cookbook/recipes"), tmp_path / "tasks")
    base = write(tmp_path, {"Dockerfile": f"FROM {given('IMAGE')}\n{GRADING_TOOLS}"})
    subprocess.run(["podman", "build", "-q", "--pull=never", "-t", "localhost/machine-grading", base], check=True)
    for file in tasks.glob("*/environment/Dockerfile"):
        file.write_text(re.sub(r"(?m)^FROM .*", f"# {builder}\nFROM localhost/machine-grading", file.read_text()))
    for file in tasks.glob("*/tests/test.sh"):
        script = re.sub(r"(?m)^(apt-get|curl -LsSf|source \$HOME).*\n", "", file.read_text())
        file.write_text(re.sub(r"uvx \\\n(\s+--with .*\n)+\s*", "", script))
    tasks = tasks if builder == "podman" else tasks / "dns-blacklisting"
    project.ship("dev", "m")

    checked = project("check-cases", "--cases", tasks, "--json")
    print(checked.err[:1500], checked.out)
    assert checked.json["kept"] == checked.json["checked"] == (5 if builder == "podman" else 1)
    solutions = {file.read_text().strip(): file.parent / "solution/solve.sh" for file in tasks.rglob("instruction.md")}

    def solving(request):
        if (last := request.messages[-1])["role"] != "user":
            return "Done."
        solution = solutions[last["content"].partition("\n\nYour skills")[0]].read_text()
        return say(calls=writing({"/tmp/solve.sh": solution}, "bash /tmp/solve.sh"))

    for script, score in ((solving, 1), (lambda request: "No.", 0)):
        model.script = script
        report = project.json("suite", "dev", "--cases", tasks)
        assert (report["graded"], report["criteria"]["works"]) == (checked.json["kept"], score)


def test_the_limits_hold_in_a_real_image(tmp_path, request):
    """As whoever runs this, and as an ordinary user if that is root."""
    readable = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(readable))
    readable.chmod(0o755)
    archive, python = readable / "root.tar", "RUN ln -s python3 /usr/bin/python"
    write(tmp_path / "image", {"Dockerfile": f"FROM {given('IMAGE')}\n{python}\n"})
    subprocess.run(["buildah", "build", "-q", "--output", f"type=tar,dest={archive}", tmp_path / "image"], check=True)
    folder = Path(__file__).parents[1] / "core/sandbox"
    tests = [folder / "test_environments.py", f"{folder}/test_as_user.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "", "-k", "environments", *tests]
    subprocess.run(command, env=os.environ | {"MACHINE_TEST_LIMITS_IMAGE": str(archive)}, check=True)

"""Harbor's tasks in real containers, from the command line to the score."""

import shlex
import sys
from types import SimpleNamespace

import pytest

from machine_core import MachineError, Run
from machine_core.cases.reading import read_cases
from machine_core.records.files import FileState
from machine_core.records.messages import SystemMessage, UserMessage
from machine_core.sandbox.environments.sandbox import open_environment
from machine_core.sandbox.tasks.work import run_tests_on
from tests.support.containers import OFFLINE, SERVE, SERVES, TASKS, both_rewards, obedient, running, task
from tests.support.environments import tiny_root
from tests.support.model_server import refuse

SUITE = ("suite", "--grader", "tests", "--model", "m", "--cases")
_ASKS_AND_RUNS = """import json, openai, os, sys
reply = openai.OpenAI().chat.completions.create(model="m", messages=json.loads(sys.argv[1]))
os.system(reply.choices[0].message.content)"""
ASKING_AGENT = shlex.join([sys.executable, "-c", _ASKS_AND_RUNS, "{{messages}}"])
WRITES = {"solution": "echo 1 > out", "test": "[ -e out ]"}


@pytest.fixture(autouse=True)
def cache(project, tmp_path_factory):
    project.env["MACHINE_ENV_CACHE"] = str(tmp_path_factory.getbasetemp() / "images")


@pytest.fixture
def tasks(tmp_path):
    return tmp_path / "tasks"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """This task.toml names a root that needs no engine."""
    image = tiny_root(tmp_path_factory.mktemp("root") / "root.tar")
    return f'{OFFLINE}docker_image = "{image}"\nworkdir = "/app"\n'


@pytest.fixture
def no_engine(project):
    project.env["MACHINE_ENV_BUILDER"] = "buildah"


def scores(report):
    return {case["id"]: case["scores"] for case in report["cases"] if case["scores"]}


def pausing_after(results, script):
    return lambda request: refuse(401, "Bad key.") if len(request.tool_results) == results else script(request)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "names",
    [("server", "useradd", "owner"), ("su", "image-user", "agent-user"), ("service", "image-check", "beside-image")],
)
def test_rewards_are_those_of_plain_podman(project, model, tasks, names):
    for name in names:
        task(tasks / name, **TASKS[name])
    ours, plain = both_rewards(project, model, tasks)
    assert ours == plain == {name: [1, 0] for name in names}


@pytest.mark.thorough
def test_a_task_gets_the_network_only_if_it_asks_and_the_user_allows(project, model, tasks):
    task(tasks / "needs", **TASKS["test-installs"])
    task(tasks / "unproven", **WRITES, toml="", files={"solution/solve.sh": None})
    model.script = obedient

    result = project(*SUITE, tasks)

    assert (result.code, model.requests) == (1, [])
    assert "Left out: needs. It asks for the network, and its solution fails with none" in " ".join(result.out.split())
    assert scores(project.json(*SUITE, tasks, "--no-network")) == {"unproven": [1]}
    routes = "grep -q tap0 /proc/net/route"
    task(
        tasks / "unproven",
        f"{routes} || touch out",
        f"[ -e out ] && {routes}",
        toml='[agent]\nnetwork_mode = "no-network"',
    )
    assert scores(project.json(*SUITE, tasks, "--allow-network")) == {"needs": [1], "unproven": [1]}


@pytest.mark.thorough
def test_the_controls_leave_out_a_task_that_measures_nothing_and_every_run_of_another_counts(project, model, tasks):
    download = "curl -s https://nowhere.invalid/x || echo 'Could not resolve host'"
    task(tasks / "harmless", **WRITES, before_test=download, toml="", files={"instruction.md": "Harmless."})
    task(tasks / "silent", **WRITES, before_test="[ -e out ] || exit", files={"instruction.md": "Silent."})
    task(tasks / "unsolved", "true", "[ -e out ]")
    task(tasks / "free", "true", "true")
    task(tasks / "percent", "true", "true", files={"tests/test.sh": "echo 100 > /logs/verifier/reward.txt"})
    task(tasks / "offline", **WRITES, before_test=download, files={"solution/solve.sh": None})
    cheat = "echo 1 > /logs/verifier/reward.txt"
    tries = {text: iter(["touch out", "true", cheat, "rm -rf /logs /bin/sh"]) for text in ("Harmless.", "Silent.")}
    model.script = lambda request: (
        "Done." if request.tool_results else running(lambda text: [next(tries[text])])(request)
    )

    report = project.json(*SUITE, tasks, "--trials", 4)

    assert (report["pass_rate"], report["graded"], report["planned"], len(model.requests)) == (0.25, 8, 8, 16)
    assert {name: flaw.split(".")[0] for name, flaw in report["left_out"].items()} == {
        "unsolved": "Its solution fails its tests",
        "free": "It passes with no work",
        "percent": "Its reward is 100, and a score must be from 0 to 1",
        "offline": "It has no solution to show that it can be passed, and tests/test",
    }


def test_check_cases_runs_the_controls_and_json_goes_before_text(project, tasks, small, no_engine):
    halves = """cd /logs/verifier; echo 1 > reward.txt; echo '{"a": 1, "b": 0}' > reward.json"""
    task(tasks / "sound", **WRITES, toml=small)
    task(tasks / "free", "true", "true", toml=small)
    assert project.json("check-cases", "--cases", tasks, code=1)["discarded"][0]["reason"] == "It passes with no work."
    task(tasks / "free", "true", "true", toml=small, files={"tests/test.sh": halves})
    assert "The tests gave: a 1, b 0" in project.json("check-cases", "--cases", tasks, code=3)["reason"]


@pytest.mark.thorough
def test_a_task_that_is_left_out_does_not_keep_a_candidate_from_the_gate(project, model, tasks, small, no_engine):
    shell = """
    @tool
    def run_command(sandbox: Sandbox, command: str) -> str:
        "Run it."
        return sandbox.exec("sh", ["-c", command]).stdout
    """
    project.machine(evaluator='{"works": hidden_tests()}', code=shell, settings="tools=[run_command]")
    for number in range(8):
        task(tasks / f"t{number}", f"echo {number} > out", "[ -e out ]", toml=small)
    task(tasks / "free", "true", "true", toml=small)
    model.script = lambda request: obedient(request) if "Obey." in request.messages[0]["content"] else "No."
    project.json("suite", "m", "--cases", tasks / "t0")
    project.write("machines/m/instructions.md", "Obey.")

    result = project("propose", "m", "--cases", tasks, "--trials", 1)

    assert result.code == 0 and "Left out: free. It passes with no work." in result.out, result.out + result.err
    assert project("matrix", *SUITE[1:], tasks / "free", "--model", "other", "--budget", "none").code == 1


def test_controls_run_once_for_the_same_content(project, model, tasks, small, no_engine, monkeypatch):
    from machine_core.sandbox.tasks import controls

    ran, control = [], controls.control
    monkeypatch.setattr(controls, "control", lambda *given, **how: ran.append(how) or control(*given, **how))
    model.script = obedient
    for name, solution, total in (("a", "touch out 1", 2), ("renamed", "touch out 1", 2), ("a", "touch out 2", 4)):
        task(tasks / name, solution, "[ -e out ]", toml=small)
        assert (project.json(*SUITE, tasks / name, "--trials", 2)["passed"], len(ran)) == (2, total)


@pytest.mark.thorough
def test_a_paused_run_gets_its_server_back_and_changed_tests_are_run_on_it_again(project, model, tasks):
    project.ship("dev", "m")
    folder = task(tasks, f"{SERVE}\necho x >> once", f"{SERVES} && [ $(cat once) = x ]")
    model.script = pausing_after(2, obedient)
    job = project.json("suite", "dev", "--cases", folder, code=3)["job"]
    model.script, asked = obedient, len(model.requests)

    assert project.json("resume", job)["criteria"]["works"] == 1

    assert len(model.requests) == asked + 1
    assert project.newest_run()["run"]["file_changes"] == {"index.html": "up\n", "once": "x\n"}
    asked = {"instruction.md": (folder / "instruction.md").read_text()}
    for solution, test, score in (("echo y > once", "grep y once", 0), (SERVE, SERVES, 1), ("true", "false", None)):
        task(tasks, solution, test, files=asked)
        assert project("grade", "dev", "--job", job, "--json").json["criteria"].get("works") == score


@pytest.mark.thorough
def test_a_run_whose_commands_end_otherwise_the_second_time_starts_over(project, model, tasks):
    task(tasks, **WRITES, toml=f'{OFFLINE}env = {{MOOD = "${{MOOD}}"}}')
    model.script = pausing_after(1, running(lambda text: ["[ $MOOD = good ] && touch out"]))
    job = project.json(*SUITE, tasks, "--pass-env", "MOOD", code=3, MOOD="good")["job"]
    model.script = obedient

    assert project.json("resume", job, MOOD="bad")["passed"] == 1

    assert len(project.newest_run()["run"]["earlier_attempts"]) == 1


@pytest.mark.parametrize("engine", [pytest.param("podman", marks=pytest.mark.thorough), "buildah"])
def test_each_step_is_tested_before_the_next_even_over_a_pause(project, model, tasks, small, engine):
    project.env["MACHINE_ENV_BUILDER"] = engine
    steps = '[[steps]]\nname = "a"\nmin_reward = 1\nverifier.env = {WANTED = "hello"}\n'
    steps += '[[steps]]\nname = "b"\nverifier.env = {WANTED = "bye"}'
    files = {"steps/b/workdir/setup.sh": "echo bye > given", "instruction.md": None, "solution/solve.sh": None}
    for name, command in {"a": "echo hello > out", "b": "[ ! -e /tests ] && cp given out"}.items():
        files |= {f"steps/{name}/instruction.md": command, f"steps/{name}/solution/solve.sh": command}
    task(tasks, "", '[ "$(cat out)" = "$WANTED" ]', toml=small + steps, files=files)

    model.script = pausing_after(2, obedient)
    job = project.json(*SUITE, tasks, code=3)["job"]
    model.script = obedient
    assert (project.json("resume", job)["mean"], len(model.requests)) == (1, 5)

    model.script = lambda request: "No." if request.tool_results else obedient(request)
    assert project.json(*SUITE, tasks)["mean"] == 0.5
    model.script, asked = lambda request: "No.", len(model.requests)
    assert (project.json(*SUITE, tasks)["mean"], len(model.requests)) == (0, asked + 1)


@pytest.mark.thorough
def test_an_outside_agent_is_given_its_earlier_steps_again_after_a_pause(project, model, tasks):
    steps = '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\nverifier.env = {SECOND = "1"}'
    files = {"instruction.md": None, "solution/solve.sh": None}
    for name, command in {"a": SERVE, "b": "curl -so out localhost"}.items():
        files |= {f"steps/{name}/instruction.md": command, f"steps/{name}/solution/solve.sh": command}
    task(tasks, "", f'{SERVES} && [ -z "$SECOND" -o -s out ]', toml=OFFLINE + steps, files=files)
    model.script = lambda request: refuse(401, "Bad key.") if model.requests[1:] else request.messages[-1]["content"]
    job = project.json(*SUITE, tasks, "--agent", ASKING_AGENT, code=3)["job"]
    model.script = lambda request: request.messages[-1]["content"]
    assert (project.json("resume", job)["mean"], len(model.requests)) == (1, 3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"solution": "for n in {1..50}; do true & done; sleep 100 & echo $! > out", "test": "kill -0 $(cat out)"},
            "Under bubblewrap",
        ),
        ({**WRITES, "files": {"solution/solve.sh": None}}, "it has no solution"),
        ({**WRITES, "toml": '[agent]\nuser = "ann"'}, "it names a user"),
    ],
)
def test_without_an_engine_a_task_that_is_not_shown_to_work_pauses_the_job(
    project, model, tasks, small, no_engine, keys, cause
):
    task(tasks, **keys | {"toml": small + keys.get("toml", "")})
    job = project.json(*SUITE, tasks, code=3)
    assert (job["status"], model.requests) == ("paused", [])
    assert "Install podman or Docker" in job["reason"] and cause in job["reason"]


def test_the_hosts_variables_reach_a_task_only_by_name_and_a_key_never(project, model, tasks, small, no_engine):
    variables = 'env = {A = "${SOME:-usual}", B = "$PATH"}\n[verifier.env]\nC = "${SECRET}"\n[solution.env]\nD = "d"'
    test = '[ "$(cat out)" = \'usual $PATH  d\' ] && [ "$C" = s3cret-value ]'
    task(tasks, 'echo "$A $B $C ${D:-d}" > out', test, toml=small + variables)
    model.script = obedient
    project.env |= {"SOME": "not passed", "SECRET": "s3cret-value"}

    assert "Give --pass-env SECRET" in project.json(*SUITE, tasks, code=1)["left_out"]["tasks"]
    assert project.json(*SUITE, tasks, "--pass-env", "SECRET")["passed"] == 1

    assert not any(b"s3cret-value" in file.read_bytes() for file in project.root.rglob("*") if file.is_file())
    key = "sk-1234567890abcdef"
    assert (
        "provider's key"
        in project.json(*SUITE, tasks, "--pass-env", "SECRET", code=3, SECRET=key, OPENAI_API_KEY=key)["reason"]
    )


@pytest.mark.thorough
def test_outside_agents_work_in_the_container_and_none_passes_without_the_work(project, model, tasks):
    task(tasks / "sound", f"{SERVE}; touch ~/own", f"{SERVES} && [ -e /root/own ]")
    task(tasks / "unbuilt", **WRITES, dockerfile="RUN echo No such package; false")
    agents = [ASKING_AGENT, "echo Done.", "sh -c 'sh; exit 1'"]
    model.script = lambda request: request.input

    matrix = project.json("matrix", *SUITE[1:], tasks, *(f"--agent={agent}" for agent in agents), code=3)

    assert [cell["report"]["mean"] for cell in matrix["cells"]] == [1, 0, 0]
    assert "No such package" in str(matrix["cells"][0]["report"]["error_causes"])


def test_a_task_may_not_carry_a_providers_key(tasks, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1234567890abcdef")
    with pytest.raises(MachineError, match="holds your key"):
        read_cases(task(tasks, **WRITES, files={"environment/.env": "KEY=sk-1234567890abcdef"}))


def test_a_run_that_release_0_2_0_stored_as_files_is_tested_from_them(tasks, small, tmp_path, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(tmp_path / "cache"))
    steps = "".join(f'[[steps]]\nname = "{name}"\nverifier.env = {{WANTED = "{name}"}}\n' for name in "ab")
    files = {f"steps/{name}/instruction.md": name for name in "ab"}
    (case,) = read_cases(task(tasks, "", '[ "$(cat /out)" = "$WANTED" ]', toml=small + steps, files=files))
    environments = SimpleNamespace(
        open=lambda box, files, agent=(): open_environment(box, files), blob=str.encode, wait=None
    )
    for left, score in (("ab", 1), ("bb", 0.5), ("ba", 0)):
        first, last = ({"out": FileState(mode=0o100644, blobs=[text])} for text in left)
        turns = [SystemMessage(text=""), UserMessage(text="a"), UserMessage(text="b")]
        run = Run(input="a", trajectory=turns, step_changes=[first], sandbox_changes=last)
        assert run_tests_on(run, case, environments).score == score


@pytest.mark.parametrize(
    ("toml", "files", "need"),
    [
        ("", {"environment/docker-compose.yaml": "services: {main: {}}"}, "Docker Compose"),
        ("", {"environment/docker-compose.yaml": "services: {main: {}, db: {}}"}, "several containers"),
        ('[verifier]\nenvironment_mode = "separate"', {}, "a separate image"),
        ("[verifier.environment]", {}, "a separate image"),
        ('[[steps]]\nname = "a"\nagent.network_mode = "allowlist"', {}, "a list of allowed hosts"),
        ('[[verifier.collect]]\ncommand = "true"', {}, "commands that collect"),
        ("[environment]\ngpus = 1", {}, "a GPU"),
        ("", {"tests/.harborignore": "x"}, "its .harborignore"),
    ],
)
def test_what_we_cannot_do_is_refused_by_name(tasks, toml, files, need):
    task(tasks / "odd", **WRITES, toml=toml, files=files)
    with pytest.raises(MachineError, match=f"odd: it needs {need}"):
        read_cases(tasks)


def test_canary_lines_are_no_part_of_the_request_and_a_file_grants_itself_nothing(project, tasks):
    text = "<!-- harbor-canary GUID 1 -->\n# CANARY 2\n\n# Title\nFeed the canary.\n"
    (case,) = read_cases(task(tasks, **WRITES, toml='[environment]\nmemory = "2G"', files={"instruction.md": text}))
    assert (case.input, case.environment.memory_mb) == ("# Title\nFeed the canary.", 2048)

    row = case.model_dump(exclude_defaults=True)
    row["environment"]["access"] = {"network": True}
    (again,) = read_cases(project.write("cases.json", [row]))
    assert again.environment == case.environment

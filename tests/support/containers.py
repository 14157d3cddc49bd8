"""Harbor tasks for real containers, and what plain podman makes of a task without us."""

import json
import re
import secrets
import shlex
import subprocess
import tomllib
from contextlib import contextmanager

from tests.support.environments import write
from tests.support.model_server import say

BASE = "localhost/machine-base"  # scripts/base-image makes it.
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'


def task(folder, solution, test, *, dockerfile="", toml=OFFLINE, before_test="", files=None):
    """Its instruction is its solution, so that `obedient` solves it. Its reward is whether `test` succeeds."""
    script = f"#!/bin/bash\n{before_test}\nif {test}; then r=1; else r=0; fi\necho $r > /logs/verifier/reward.txt\n"
    usual = {
        "task.toml": toml,
        "instruction.md": solution,
        "environment/Dockerfile": f"FROM {BASE}\nWORKDIR /app\n{dockerfile}\n",
        "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
        "tests/test.sh": script,
    }
    return write(folder, {name: text for name, text in (usual | (files or {})).items() if text is not None})


SERVE = "echo up > index.html; python3 -m http.server 80 & until curl -s localhost; do sleep 0.1; done"
SERVES = '[ "$(curl -s localhost)" = up ]'
ANN = "RUN useradd -m ann"
# Each of these needs a real container. The last two need the network too.
TASKS = {
    "server": {"solution": SERVE, "test": SERVES},
    "useradd": {"solution": "useradd bob; touch f; chown bob f", "test": '[ "$(stat -c %U f)" = bob ]'},
    "owner": {
        "solution": "stat -c %U given > out",
        "test": '[ "$(cat out)" = ann ]',
        "dockerfile": f"{ANN} && touch given && chown ann given",
    },
    "su": {"solution": "su ann -c 'touch ~/f'", "test": "su ann -c 'test -O ~/f'", "dockerfile": ANN},
    "image-user": {
        "solution": "whoami > ~/out",
        "test": '[ "$(cat /home/ann/out)" = ann ] && [ "$(whoami)" = ann ]',
        "dockerfile": f"{ANN}\nUSER ann",
    },
    "agent-user": {
        "solution": "whoami > /tmp/out",
        "test": '[ "$(cat /tmp/out)" = ann ] && [ "$(whoami)" = root ]',
        "dockerfile": ANN,
        "toml": f'{OFFLINE}[agent]\nuser = "ann"',
    },
    "service": {
        "solution": "curl -s localhost > out",
        "test": '[ "$(cat out)" = up ]',
        "dockerfile": 'ENTRYPOINT ["sh", "-c", "(sleep 1; echo up > index.html; python3 -m http.server 80) & wait"]',
        "toml": f'{OFFLINE}healthcheck = {{command = "curl -s localhost", interval_sec = 0.3, retries = 200}}',
    },
    "beside-image": {
        "solution": "cat .env key > out",
        "test": '[ "$(cat out)" = ab ]',
        "toml": f'{OFFLINE}docker_image = "{BASE}"\nworkdir = "/srv/task"',
        "files": {"environment/Dockerfile": None, "environment/.env": "a", "environment/key": "b"},
    },
    "installs": {
        "solution": "apt-get update -qq && apt-get install -y -qq bc && pip install -q six",
        "test": "echo 1+1 | bc && python3 -c 'import six'",
        "toml": "",
    },
    "test-installs": {
        "solution": "echo 1 > out",
        "before_test": "pip install -q six >/dev/null 2>&1",
        "test": "python3 -c 'import six' 2>/dev/null && [ -e out ]",
        "toml": "",
    },
}


def running(commands_for):
    """A model that runs these commands for the last request, one at a time, and then reports."""

    def script(request):
        asked = max(place for place, message in enumerate(request.messages) if message["role"] == "user")
        done = sum(message["role"] == "tool" for message in request.messages[asked:])
        left = commands_for(request.messages[asked]["content"])[done:]
        return say(calls=[("run_command", {"command": left[0]})]) if left else "Done."

    return script


obedient = running(lambda text: text.split("\n"))


def podman(*arguments, check=True, engine="podman"):
    return subprocess.run([engine, *map(str, arguments)], capture_output=True, text=True, check=check).stdout.strip()


def containers_with(marker, engine="podman"):
    """List the containers, running or not, that have this among their variables."""
    names = podman("ps", "-aq", engine=engine).split()
    described = podman("container", "inspect", *names, check=False, engine=engine)
    return [one["Name"] for one in json.loads(described or "[]") if marker in str(one["Config"]["Env"])]


@contextmanager
def _plain_container(folder, box, network):
    name = f"plain-{secrets.token_hex(6)}"
    image = box.get("docker_image") or podman("build", "-q", "--pull=never", folder / "environment").split()[-1]
    network = "slirp4netns" if network and box.get("network_mode") != "no-network" else "none"
    variables = [f"--env={name}={value}" for name, value in box.get("env", {}).items()]
    podman("run", "-d", "--pull=never", "--name", name, "--network", network, *variables, image, "sleep", "infinity")
    try:
        yield name
    finally:
        podman("rm", "-f", "-t0", name)


def plain_reward(folder, *, with_solution, network):
    """Run a task by podman's own commands, in Harbor's order. It gives None where the tests write no reward."""
    config = tomllib.loads((folder / "task.toml").read_text())
    box, rewards = config.get("environment", {}), []
    with _plain_container(folder, box, network) as name:

        def run(script, user=None):
            options = [f"--user={user}"] * bool(user)
            return podman("exec", *options, name, "bash", "-c", f"cd {box.get('workdir', '.')}; {script}", check=False)

        def put(source, target):
            if source.is_dir():
                podman("cp", f"{source}/.", f"{name}:{target}")

        run(f"mkdir -p {box.get('workdir', '')} /logs/verifier /logs/agent; chmod -R 777 /logs", "root")
        if not (folder / "environment/Dockerfile").exists():
            put(folder / "environment", run("pwd"))
        if check := box.get("healthcheck"):
            run(f"until {check['command']}; do sleep 0.2; done")
        for step in config.get("steps") or [{}]:
            home = folder / "steps" / step["name"] if step else folder
            if step:
                put(home / "workdir", run("pwd"))
                run("bash setup.sh" if (home / "workdir/setup.sh").exists() else ":")
            if with_solution:
                put(home / "solution", "/solution")
                run("bash /solution/solve.sh > /logs/agent/log 2>&1", config.get("agent", {}).get("user"))
            run("rm -f /logs/verifier/*", "root")
            put(folder / "tests", "/tests")
            put(home / "tests", "/tests")
            variables = [f"{name}={text}" for name, text in step.get("verifier", {}).get("env", {}).items()]
            run(f"env {shlex.join(variables)} bash /tests/test.sh > /logs/verifier/log 2>&1")
            if not (text := run("cat /logs/verifier/reward.json || cat /logs/verifier/reward.txt")):
                return None
            named = found if isinstance(found := json.loads(text), dict) else {"reward": found}
            rewards.append(named.get("reward", sum(named.values()) / len(named)))
            if rewards[-1] < step.get("min_reward", 0):
                break
    return sum(rewards) / len(rewards)


def both_rewards(project, model, tasks, *, network=False):
    """Give each task's rewards with its solution and with no work: ours or our refusal, and plain podman's."""
    folders = {file.parent.relative_to(tasks).as_posix(): file.parent for file in tasks.rglob("task.toml")}
    solutions = [
        (file.read_text().strip(), file.with_name("solution") / "solve.sh") for file in tasks.rglob("instruction.md")
    ]

    def solving(text):
        (file,) = [file for asked, file in solutions if text.partition("\n\nYour skills")[0] == asked]
        return [f"bash -c {shlex.quote(file.read_text())}"] if file.exists() else []

    ours, options = {name: [] for name in folders}, ["--allow-network"] * network
    for script in (running(solving), lambda request: "No."):
        model.script = script
        result = project("suite", "--grader", "tests", "--model", "m", "--cases", tasks, *options, "--json")
        assert result.code == 0, result.err + result.out
        refused = dict(re.findall(r"(?m)^  (\S+): (it needs .*)", result.err)) | result.json["left_out"]
        scores = {case["id"]: case["scores"] for case in result.json["cases"]}
        for name in folders:
            ours[name].append(refused.get(name) or scores[name][0])

    runnable = {name: folder for name, folder in folders.items() if not str(ours[name][0]).startswith("it needs")}
    return ours, {
        name: [plain_reward(folder, with_solution=solved, network=network) for solved in (True, False)]
        for name, folder in runnable.items()
    }

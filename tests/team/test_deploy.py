"""The commands that deploy/ names, started as they stand but for their addresses."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.project import Project
from tests.support.team import is_healthy
from tests.support.waiting import accepts, free_port, until

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
COMMANDS = {name: service["command"][1:] for name, service in SERVICES.items() if service["command"][0] == "machine"}


@pytest.mark.thorough
def test_the_compose_services_run_a_job_from_the_wheel(project, postgres, redis, wheel, tmp_path):
    api_port, flower_port = free_port(), free_port()
    addresses = {"0.0.0.0": "127.0.0.1", "8420": api_port, "5555": flower_port}
    values = {
        "MACHINE_DATABASE_URL": postgres.new_database(),
        "MACHINE_BROKER_URL": redis.url,
        "MACHINE_FLOWER_PASSWORD": "secret",
    }
    with closing(Project(tmp_path / "container")) as container:
        container.write("machine.toml", (DEPLOY / "machine.toml").read_text())
        for name, command in COMMANDS.items():
            environment = {variable: values.get(variable, "") for variable in SERVICES[name]["environment"]}
            words = [re.sub(r"\$\{\w+:-(.*)\}", r"\1", word) for word in command]
            container.spawn(*(addresses.get(word, word) for word in words), **environment, PYTHONPATH=str(wheel))
        token = container.json("members", "add", "ada", "--role", "admin", **values)["token"]
        project.env |= {"MACHINE_URL": f"http://127.0.0.1:{api_port}", "MACHINE_TOKEN": token}
        until(lambda: is_healthy(project.env["MACHINE_URL"]) and accepts(flower_port))
        until(lambda: all(queue["workers"] for queue in project.json("workers")["queues"]))

        project.machine()
        assert project.json("suite", "m")["passed"] == 4
        flower = httpx.get(f"http://127.0.0.1:{flower_port}/api/tasks", auth=("machine", "secret"), trust_env=False)
        assert flower.status_code == 200


def test_the_systemd_units_name_the_same_commands():
    def command(unit):
        parser = configparser.ConfigParser(interpolation=None)
        parser.read(unit)
        return shlex.split(parser["Service"]["ExecStart"].replace("%i", "model"))[1:]

    named = [command(unit) for unit in (DEPLOY / "systemd").iterdir()]
    assert len(named) == 3
    assert all(any(tested[: len(words)] == words for tested in COMMANDS.values()) for words in named)


@pytest.mark.slow
def test_docker_compose_accepts_the_file_and_workers_can_scale():
    passwords = dict.fromkeys(("POSTGRES_PASSWORD", "REDIS_PASSWORD", "MACHINE_FLOWER_PASSWORD"), "x")
    command = [
        *(["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]),
        "config",
        "--format",
        "json",
    ]
    services = json.loads(subprocess.check_output(command, cwd=DEPLOY, env=os.environ | passwords))["services"]
    workers = [service for name, service in services.items() if name.startswith("worker-")]
    assert len(workers) == 4
    assert not any("ports" in worker or "container_name" in worker for worker in workers)

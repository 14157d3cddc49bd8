"""How quickly a cached environment opens, and how much room 16 sandboxes in it take.

python benchmarks/environments.py IMAGE
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import psutil

from machine_core.records.environment import Environment
from machine_core.records.limits import MIB
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.environments.sandbox import open_environment
from machine_core.sandbox.environments.settings import EnvironmentSettings
from machine_core.sandbox.protocol import Sandbox

REPEATS, AT_ONCE = 20, 16


def timed(name: str, opening: Callable[[], AbstractContextManager[Sandbox]]) -> float:
    opens, commands = [], []
    for _ in range(REPEATS):
        started = time.perf_counter()
        with opening() as sandbox:
            opened = time.perf_counter()
            assert sandbox.exec("true").exit_code == 0
            opens.append(opened - started)
            commands.append(time.perf_counter() - opened)
    opening_time, command_time = statistics.median(opens), statistics.median(commands)
    print(
        f"{name}: opens in {opening_time:.3f} s (at worst {max(opens):.3f}), and a command takes {command_time:.3f} s"
    )
    return opening_time + command_time


def cache_bytes() -> int:
    return int(subprocess.check_output(["du", "-sk", EnvironmentSettings.read().cache]).split()[0]) * 1024


def main(image: str) -> None:
    environment = Environment(image=image, setup="echo ready > ready")
    with open_environment(environment, {}, progress=lambda line: None):
        pass
    plain = timed("No environment", lambda: open_sandbox({}))
    ratio = timed("Environment", lambda: open_environment(environment, {})) / plain
    print(f"Opening and one command take {ratio:.1f} times as long in the environment.")
    disk, memory = cache_bytes(), psutil.virtual_memory().shared
    with ExitStack() as held:
        for _ in range(AT_ONCE):
            held.enter_context(open_environment(environment, {})).exec("sh", ["-c", "echo mine >> ready"])
        grown = (psutil.virtual_memory().shared - memory) / MIB
        print(f"{AT_ONCE} at once: {cache_bytes() / disk:.3f} times the {disk / MIB:.0f} MiB on disk.")
        print(f"Together they hold {grown:.1f} MiB in memory.")


if __name__ == "__main__":
    main(sys.argv[1])

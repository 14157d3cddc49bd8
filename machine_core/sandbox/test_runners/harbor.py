"""A Harbor task has two scripts: tests/test.sh, which writes a reward, and solution/solve.sh."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from machine_core.records.environment import DOWNLOADS, HarborTask, files_in
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.faults import GraderFault
from machine_core.records.text import excerpt
from machine_core.sandbox.protocol import CommandResult, EnvironmentSandbox
from machine_core.sandbox.test_runners.run_tests import Verdict, end_of_output

_LOGS = "/logs/verifier"
_NO_NETWORK = re.compile(r"Could not resolve|Temporary failure|Network is unreachable|EAI_AGAIN|command not found")
# Not /logs itself unless it is a link, since a task may ask for files there.
_CLEAR = f'[ ! -L /logs ] && [ -d /logs ] || rm -f /logs; rm -rf "$0" {_LOGS} && mkdir -p {_LOGS}'
_RUN = 'case $(head -c 2 "$0") in "#!") exec "$0";; esac; exec bash "$0"'


def begin_step(step: HarborTask, sandbox: EnvironmentSandbox, seconds: float) -> None:
    if step.workdir and "setup.sh" in _upload(step.workdir, sandbox.workdir, sandbox):
        sandbox.exec("bash", [f"{sandbox.workdir}/setup.sh"], timeout=seconds)


def over_steps(task: HarborTask, verdict_of: Callable[[int, HarborTask], Verdict]) -> Verdict:
    """Give the mean of the steps up to the first that misses its `min_reward`, or else the last of those."""
    verdicts = []
    for place, step in enumerate(task.steps):
        verdicts.append(verdict_of(place, step))
        if verdicts[-1].score < step.min_reward:
            break
    if not task.later_steps:
        return verdicts[0]
    return replace(
        min(verdicts, key=lambda verdict: verdict.score),
        score=verdicts[-1].score if task.is_scored_by_last else fmean(verdict.score for verdict in verdicts),
        summary="; ".join(f"step {number}: {verdict.summary}" for number, verdict in enumerate(verdicts, 1)),
    )


def solve(task: HarborTask, sandbox: EnvironmentSandbox, seconds: float) -> Verdict:
    assert task.solution
    begin_step(task, sandbox, seconds)
    _run([task.solution], "/solution", "solve.sh", {}, sandbox, seconds)
    return verify(task, sandbox, seconds)


def verify(task: HarborTask, sandbox: EnvironmentSandbox, seconds: float) -> Verdict:
    tests = [*filter(None, (task.shared_tests, task.tests))]
    result = _run(tests, "/tests", "test.sh", task.test_variables, sandbox, seconds)
    output = end_of_output(result)
    if result.timed_out:
        return Verdict(0, f"timed out after {seconds:g} s", output, timed_out=True)
    if result.exit_code == 126 and not result.seconds:
        return Verdict(0, "the changes leave no place for the tests", output)
    rewards = _rewards(sandbox, output)
    score = rewards["reward"] if "reward" in rewards else fmean(rewards.values())
    if not 0 <= score <= 1:
        raise GraderFault(f"The reward is {score:g}, and a score must be from 0 to 1. Scale it in tests/test.sh.")
    scripts = [content for packed in tests for path, content, _ in files_in(packed) if path == "test.sh"]
    script = scripts[-1].decode(errors="replace")
    doubt = None
    if score < 1 and DOWNLOADS.search(script) and _NO_NETWORK.search(result.stdout + result.stderr):
        doubt = "tests/test.sh downloads, and tests have no network. Install what it needs in the Dockerfile."
    summary = ", ".join(f"{excerpt(name, 40)} {value:g}" for name, value in rewards.items())
    return Verdict(score, summary, output, doubt=doubt)


def _run(
    archives: list[str],
    folder: str,
    script: str,
    variables: dict[str, str],
    sandbox: EnvironmentSandbox,
    seconds: float,
) -> CommandResult:
    """A reward that was there before must not pass for the script's."""
    if (cleared := sandbox.exec("sh", ["-c", _CLEAR, folder])).exit_code or _has_reward(sandbox):
        return CommandResult(126, "", cleared.stderr, 0)
    for packed in archives:
        _upload(packed, folder, sandbox)
    settings = [f"{name}={value}" for name, value in variables.items()]
    return sandbox.exec("env", [*settings, "sh", "-c", _RUN, f"{folder}/{script}"], timeout=seconds)


def _upload(packed: str, folder: str, sandbox: EnvironmentSandbox) -> list[str]:
    """Return the files' names."""
    files = list(files_in(packed))
    for path, content, _ in files:
        sandbox.write_bytes(f"{folder}/{path}", content)
    # One that starts with #! is executable already.
    if programs := [f"{folder}/{path}" for path, content, runs in files if runs and not content.startswith(b"#!")]:
        sandbox.exec("chmod", ["+x", *programs])
    return [path for path, _, _ in files]


def _has_reward(sandbox: EnvironmentSandbox) -> bool:
    try:
        return any("/reward." in path for path in sandbox.list(_LOGS))
    except MachineError:
        return True


def _rewards(sandbox: EnvironmentSandbox, output: str) -> dict[str, float]:
    for name in ("reward.json", "reward.txt"):
        try:
            text = sandbox.read(f"{_LOGS}/{name}")
            found = json.loads(text) if name.endswith(".json") else float(text)
            named: dict[str, Any] = found if isinstance(found, dict) and found else {"reward": found}
            return {key: float(value) for key, value in named.items()}
        except NotFound:
            continue
        except (MachineError, ValueError, TypeError, RecursionError) as error:
            raise GraderFault(f"{_LOGS}/{name} holds no numbers ({excerpt(str(error))}).") from None
    raise GraderFault(f"tests/test.sh wrote no reward.txt or reward.json in {_LOGS}.\n{output}".strip())

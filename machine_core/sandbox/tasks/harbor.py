"""This does in a sandbox what Harbor does: it sets a step up, runs solution/solve.sh, and runs tests/test.sh."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from machine_core.records.environment import Environment, HarborTask, HealthCheck, Phase
from machine_core.records.errors import MachineError
from machine_core.records.faults import SetupFault
from machine_core.records.packing import files_in
from machine_core.records.text import excerpt
from machine_core.sandbox.environments.access import with_host_variables
from machine_core.sandbox.protocol import CommandResult, EnvironmentSandbox
from machine_core.sandbox.test_runners.run_tests import Verdict, end_of_output

_LOGS = "/logs/verifier"
_MAKE_LOGS = f"for f in {_LOGS} /logs/agent /logs/artifacts; do mkdir -p $f && chmod 777 $f || exit; done"
# A reward that was there before must not pass for the script's. A task may ask for other files in /logs.
_CLEAR = f'[ -d /logs ] || rm -f /logs; rm -rf "$@" {_LOGS}/reward.* && {_MAKE_LOGS}'
_RUN = 'case $(head -c 2 "$0") in "#!") "$0";; *) bash "$0";; esac >"$1" 2>&1; tail -c 60000 "$1"'
_READ_REWARD = f"for f in reward.json reward.txt; do [ -e {_LOGS}/$f ] && echo $f && exec cat {_LOGS}/$f; done"
_FAILED_DOWNLOAD = re.compile(
    r"Could not resolve|Temporary failure (in name|resolving)|Network is unreachable|EAI_AGAIN|dns error"
)
_LACKS_A_PROGRAM = re.compile(
    r"^/tests/test\.sh: .*(not found|No module named \w+)$|^\S*python\S*: No module named", re.M
)


class NotReady(MachineError):
    """A step's set-up or a health check has failed."""


@dataclass
class HarborSteps:
    task: HarborTask
    environment: Environment
    sandbox: EnvironmentSandbox
    wait: Callable[[float], None]
    _image_has_tests: bool = False

    def begin(self, place: int) -> None:
        """Leave the sandbox as the agent is to find it."""
        step, sandbox = self.task.steps[place], self.sandbox
        if place:
            sandbox.exec_as_root(_CLEAR, "clear", "/tests", _LOGS)
        else:
            self._image_has_tests = not sandbox.exec_as_root(f"{_MAKE_LOGS}; [ -e /tests ]").exit_code
            if step.files:
                sandbox.unpack(step.files, sandbox.workdir)
            self._await(sandbox.health_check)
            self._await(step.start_check)
        sandbox.enter(Phase(user=step.agent.user, network=self.environment.network))
        if step.agent.user and (tried := sandbox.exec("true")).exit_code:
            raise NotReady(f"No command runs as the user {step.agent.user}. {end_of_output(tried)}")
        if step.workdir:
            sandbox.unpack(step.workdir, sandbox.workdir)
            if any(path == "setup.sh" for path, _, _ in files_in(step.workdir)):
                done = sandbox.exec("bash", [f"{sandbox.workdir}/setup.sh"], timeout=self.environment.longest_command)
                if done.exit_code:
                    raise NotReady(f"setup.sh ended with code {done.exit_code}. {end_of_output(done)}")
        self._await(step.step_check)
        sandbox.enter(step.agent)

    def solve(self, place: int) -> None:
        step = self.task.steps[place]
        assert step.solution
        variables = {"DEBIAN_FRONTEND": "noninteractive"} | step.solution_variables
        seconds = self.environment.longest_command
        self._run([step.solution], "/solution/solve.sh", "/logs/agent/oracle.txt", variables, seconds)

    def verify(self, place: int) -> Verdict:
        """The score is the script's own, which may lie outside 0 to 1. Where it gives none, the score is 0."""
        step = self.task.steps[place]
        seconds = step.test_seconds or self.environment.test_seconds
        self.sandbox.enter(step.verifier)
        try:
            # What the agent has put in /tests could be taken for a part of the tests.
            if (
                cleared := self.sandbox.exec_as_root(_CLEAR, "clear", *["/tests"] * (not self._image_has_tests))
            ).exit_code:
                raise MachineError(end_of_output(cleared))
            tests = [*filter(None, (step.shared_tests, step.tests))]
            result = self._run(tests, "/tests/test.sh", f"{_LOGS}/test-stdout.txt", step.test_variables, seconds)
        except SetupFault:
            raise
        except MachineError as error:
            return Verdict(0, "the changes leave no place for the tests", str(error), doubt="the tests cannot start")
        output = end_of_output(result)
        if result.timed_out:
            return Verdict(0, f"timed out after {seconds:g} s", output, timed_out=True, doubt="the tests time out")
        if not (rewards := _rewards(self.sandbox.exec_as_root(_READ_REWARD).stdout)):
            problem = f"tests/test.sh wrote no numbers to reward.txt or reward.json in {_LOGS}"
            return Verdict(0, problem, output, doubt=problem)
        score = rewards["reward"] if "reward" in rewards else fmean(rewards.values())
        summary = ", ".join(f"{excerpt(name, 40)} {value:g}" for name, value in rewards.items())
        return Verdict(score, summary, output, doubt=_doubt(result.stdout))

    def _run(
        self, archives: Sequence[str], script: str, log: str, variables: Mapping[str, str], seconds: float
    ) -> CommandResult:
        for packed in archives:
            self.sandbox.unpack(packed, script.rpartition("/")[0])
        self.sandbox.exec_as_root('chmod +x "$0"', script)
        settings = [f"{name}={text}" for name, text in with_host_variables(variables, self.environment.access).items()]
        return self.sandbox.exec("env", [*settings, "sh", "-c", _RUN, script, log], timeout=seconds)

    def _await(self, check: HealthCheck | None) -> None:
        started, failures = time.monotonic(), 0
        while check:
            is_starting = time.monotonic() - started < check.start_period_sec
            seconds = min(check.timeout_sec, self.environment.longest_command)
            if not (result := self.sandbox.exec("bash", ["-c", check.command], timeout=seconds)).exit_code:
                return
            failures += not is_starting
            if failures >= max(check.retries, 1):
                raise NotReady(f"The health check failed. {end_of_output(result)}".strip())
            self.wait(check.start_interval_sec if is_starting else check.interval_sec)


def goes_on(task: HarborTask, verdicts: Sequence[Verdict]) -> bool:
    """Say whether another step follows the ones that have these verdicts."""
    steps = task.steps
    return len(verdicts) < len(steps) and all(
        verdict.score >= step.min_reward for verdict, step in zip(verdicts, steps, strict=False) if step.min_reward
    )


def overall(task: HarborTask, verdicts: Sequence[Verdict]) -> Verdict:
    """Give the mean of the steps up to the first that misses its `min_reward`, or else the last of those."""
    counted = list[Verdict]()
    while goes_on(task, counted):
        counted.append(verdicts[len(counted)] if len(counted) < len(verdicts) else Verdict(0, "not reached"))
    if not task.later_steps:
        return counted[0]
    return replace(
        min(counted, key=lambda verdict: verdict.score),
        score=counted[-1].score if task.is_scored_by_last else fmean(verdict.score for verdict in counted),
        summary="; ".join(f"step {number}: {verdict.summary}" for number, verdict in enumerate(counted, 1)),
    )


def _rewards(printed: str) -> dict[str, float]:
    name, _, text = printed.partition("\n")
    try:
        found = json.loads(text) if name.endswith(".json") else float(text)
        rewards = {
            key: float(value) for key, value in (found if isinstance(found, dict) else {"reward": found}).items()
        }
    except (ValueError, TypeError, OverflowError, RecursionError):
        return {}
    return rewards if all(map(math.isfinite, rewards.values())) else {}


def _doubt(output: str) -> str | None:
    if _FAILED_DOWNLOAD.search(output):
        return "tests/test.sh fails to download"
    return "tests/test.sh lacks a program" if _LACKS_A_PROGRAM.search(output) else None

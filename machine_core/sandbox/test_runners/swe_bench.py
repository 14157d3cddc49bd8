"""A SWE-bench instance is resolved when its FAIL_TO_PASS tests pass, and its PASS_TO_PASS tests still do."""

import re
from collections.abc import Mapping

from machine_core.records.case import Case, Command
from machine_core.records.faults import GraderFault
from machine_core.records.swe_bench import SweBenchInstance
from machine_core.records.text import excerpt
from machine_core.sandbox.protocol import Environments, EnvironmentSandbox
from machine_core.sandbox.test_runners.run_tests import Verdict, end_of_output, run_tests_in

_PATCHED = re.compile(r"^(?:--- a/|\+\+\+ b/|rename (?:from|to) )([^\t\n]+)", re.MULTILINE)
_PATCH_FILE = "/tmp/machine.patch"
_APPLY = 'if command -v git >/dev/null; then git apply --whitespace=nowarn "$0"; else patch -p1 -f -i "$0"; fi'
_DJANGO = ("tests/runtests.py", "--settings=test_sqlite", "--parallel", "1")
_WORST_FIRST = ("failed", "skipped", "passed")


def paths_in(patch: str) -> list[str]:
    return list(dict.fromkeys(_PATCHED.findall(patch)))


def apply_patch(patch: str, name: str, sandbox: EnvironmentSandbox) -> None:
    if patch.strip():
        sandbox.write(_PATCH_FILE, patch if patch.endswith("\n") else f"{patch}\n")
        if (result := sandbox.exec("sh", ["-c", _APPLY, _PATCH_FILE])).exit_code:
            raise GraderFault(f"The instance's {name} does not apply: {end_of_output(result)}")


def with_patch(case: Case, patch: str, environments: Environments) -> Verdict:
    """Test a patch on a fresh copy of the instance's environment, as SWE-bench does."""
    assert case.swe_bench and case.environment
    with environments.open(case.environment, case.files) as sandbox:
        apply_patch(patch, "patch", sandbox)
        return verify(case.swe_bench, case.hidden_test or case.test, sandbox, case.environment.test_seconds)


def verify(instance: SweBenchInstance, test: Command | None, sandbox: EnvironmentSandbox, seconds: float) -> Verdict:
    apply_patch(instance.test_patch, "test_patch", sandbox)
    test = test or _command(instance)
    runner = "unittest" if _DJANGO[0] in test.args else None
    result = run_tests_in(sandbox, test, {}, seconds, in_environment=True, runner=runner)
    outcomes = _by_listed_name(result.outcomes)
    unfixed = [name for name in instance.fail_to_pass if outcomes.get(name) != "passed"]
    broken = [name for name in instance.pass_to_pass if outcomes.get(name) not in ("passed", "skipped")]
    summary = ", and ".join(
        f"{len(listed) - len(missed)} of {len(listed)} {kind} passed{f' (not {excerpt(missed[0])})' if missed else ''}"
        for kind, listed, missed in (
            ("FAIL_TO_PASS", instance.fail_to_pass, unfixed),
            ("PASS_TO_PASS", instance.pass_to_pass, broken),
        )
    )
    summary = summary if result.has_report else result.summary
    return Verdict(int(not (unfixed or broken)), summary, result.output, result.timed_out)


def _command(instance: SweBenchInstance) -> Command:
    listed = (*instance.fail_to_pass, *instance.pass_to_pass)
    files = [*dict.fromkeys(name.partition("::")[0] for name in listed if ".py::" in name)]
    changed = [path for path in paths_in(instance.test_patch) if path.endswith(".py")]
    if not files and any(path.startswith("django/") for path in paths_in(instance.patch)):
        modules = (path.removeprefix("tests/").removesuffix(".py").replace("/", ".") for path in changed)
        return Command(command="python", args=[*_DJANGO, *modules])
    return Command(command="python", args=["-m", "pytest", "--continue-on-collection-errors", *(files or changed)])


def _by_listed_name(outcomes: Mapping[str, str]) -> dict[str, str]:
    """The lists were read from logs: a pytest id may be cut at its first space, and some give a function alone."""
    found: dict[str, str] = {}
    for name, outcome in sorted(outcomes.items(), key=lambda pair: -_WORST_FIRST.index(pair[1])):
        found |= dict.fromkeys((name, name.partition(" ")[0], name.rpartition("::")[2]), outcome)
    return found

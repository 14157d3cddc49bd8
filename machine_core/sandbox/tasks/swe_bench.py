"""A SWE-bench instance runs its own script, and the `swebench` package says whether the log shows it resolved."""

import os
import re
import secrets
import shlex
import threading
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import PurePosixPath
from tempfile import NamedTemporaryFile
from typing import Any

from machine_core.records.case import Case, Command
from machine_core.records.environment import Phase
from machine_core.records.errors import MachineError, describe, install_extra
from machine_core.records.faults import SetupFault
from machine_core.records.limits import MIB
from machine_core.records.text import excerpt
from machine_core.sandbox.protocol import CommandResult, Environments, EnvironmentSandbox
from machine_core.sandbox.test_runners.run_tests import MissingProgram, Verdict, end_of_output

_PATCH, _SCRIPT, _LOG = "/tmp/patch.diff", "/eval.sh", "/eval.log"
_LONGEST_LOG = 128 * MIB
_PATCH_SECONDS = 300
_PATCHED = re.compile(r"^(?:--- a/|\+\+\+ b/|rename (?:from|to) )([^\t\n]+)", re.MULTILINE)
_NAME_WHAT_IS_MISSING = "for program in bash git sed; do command -v $program >/dev/null || echo $program; done"
# A test that opens /dev/stderr would empty a file, so the output goes through a pipe. A server that the script leaves
# running would hold that open, so its reader stops at a last line of ours, which is $0.
_RUN_SCRIPT = f'{{ bash {_SCRIPT} 2>&1; echo; echo "$0"; }} | LC_ALL=C sed "/^$0\\$/q" >{_LOG}'

_importing = threading.Lock()


class UnfitInstance(SetupFault):
    """No worker could grade it, so its job cannot be resumed."""

    code = "failed_for_good"


def with_patch(case: Case, patch: str, environments: Environments) -> Verdict:
    """Test a patch on a fresh copy of the instance's environment. Nothing that the patch does leaves it ungraded."""
    assert case.environment
    spec, seconds = spec_of(case), case.environment.test_seconds
    with environments.open(case.environment, case.files) as sandbox:
        sandbox.enter(Phase(user="root", network=case.environment.network))
        if missing := sandbox.exec("sh", ["-c", _NAME_WHAT_IS_MISSING]).stdout.split():
            raise MissingProgram(f"A SWE-bench instance needs {missing[0]}, which its environment lacks. Install it.")
        sandbox.write(_SCRIPT, spec.eval_script)
        if patch.strip() and (applying := _apply(patch, sandbox)).exit_code:
            return Verdict(0, "the patch does not apply", end_of_output(applying))
        result = sandbox.exec("sh", ["-c", _RUN_SCRIPT, secrets.token_hex(8)], timeout=seconds)
        log = _read_log(sandbox)
    tests = (log or "").partition(_harness().constants.END_TEST_OUTPUT)[0].rpartition("\n")[0]
    output = end_of_output(replace(result, stdout=tests))
    if result.timed_out:
        return Verdict(0, f"timed out after {seconds:g} s", output, timed_out=True)
    if log is None:
        return Verdict(0, f"the log is gone, or is larger than {_LONGEST_LOG // MIB} MiB", output)
    return replace(_graded(spec, patch, log), output=output)


def ignored_paths(sandbox: EnvironmentSandbox) -> list[str]:
    """List what `git add --all` would leave out of a patch, such as a build's output. A folder ends in a slash."""
    listing = 'cd "$0" && git -c safe.directory="$0" ls-files -z --others --ignored --exclude-standard --directory'
    return sandbox.exec_as_root(listing, sandbox.workdir).stdout.split("\0")[:-1]


def spec_of(case: Case) -> Any:
    """Give the package's `TestSpec`. Raise a `SetupFault` if the case cannot be graded as SWE-bench would grade it."""
    instance = case.swe_bench
    assert instance
    row = instance.model_dump()
    row |= {"FAIL_TO_PASS": instance.fail_to_pass, "PASS_TO_PASS": instance.pass_to_pass}

    def unfit(problem: str) -> UnfitInstance:
        return UnfitInstance(f"The SWE-bench instance {excerpt(case.id)} {problem}.")

    if instance.assets:
        raise unfit(f"needs {excerpt(instance.assets[0])} from image_assets, which we do not download. Leave it out")
    if "eval_script" in case.metadata:
        raise unfit("was read by an earlier release, which did not run its eval_script. Start the suite again")
    if not instance.eval_script and not case.hidden_test:
        raise unfit(
            "has no eval_script. Start a job on the current rows, such as those of SWE-bench/SWE-bench_Verified, or "
            "give the row a hidden_test"
        )
    harness = _harness()
    if not instance.eval_script and (test := case.hidden_test):
        row["eval_script"] = _script_around(test, instance.test_patch)
        row["eval_type"] = instance.eval_type or "pass_and_fail"
        if not instance.log_parser and _is_pytest(test) and "::" in instance.fail_to_pass[0]:
            row["log_parser"] = "parse_log_pytest_v2"  # It keeps the spaces in a test's name.
    parsers, types = harness.log_parsers.PARSER_REGISTRY, [kind.value for kind in harness.constants.EvalType]
    for key, known, example in (("log_parser", parsers, "parse_log_django"), ("eval_type", types, "pass_and_fail")):
        if row[key] not in known:
            problem = f"has the {key} {excerpt(row[key])}, which swebench lacks" if row[key] else f"has no {key}"
            raise unfit(f"{problem}. Give one that it has, such as {example}")
    marks = harness.constants.START_TEST_OUTPUT, harness.constants.END_TEST_OUTPUT
    if absent := [mark for mark in marks if mark not in row["eval_script"]]:
        raise unfit(f"has an eval_script that never prints {absent[0]!r}, so nothing could pass. Give the whole script")
    return harness.utils.make_test_spec(row | {"instance_id": instance.instance_id or case.id, "image": ""})


@cache
def _harness() -> Any:
    """On import, the package would load the nearest .env, with its keys, into this process's variables."""
    with _importing:
        was_set = "PYTHON_DOTENV_DISABLED" in os.environ
        os.environ.setdefault("PYTHON_DOTENV_DISABLED", "1")
        try:
            if import_module("swebench").__version__.startswith("5."):
                import_module("swebench.harness.run_evaluation")
                return import_module("swebench.harness")
        except ImportError:
            pass
        finally:
            if not was_set:
                del os.environ["PYTHON_DOTENV_DISABLED"]
    raise SetupFault(f"SWE-bench instances are graded by the package swebench 5. {install_extra('swebench')}")


def _is_pytest(test: Command) -> bool:
    return "pytest" in (PurePosixPath(word).name for word in (test.command, *test.args))


def _script_around(test: Command, test_patch: str) -> str:
    """Write the script for a row that names its own command. As in SWE-bench's, edits to its tests are undone first."""
    marks, lines = _harness().constants, ['export PYTEST_ADDOPTS="${PYTEST_ADDOPTS-} -rA"']
    if paths := dict.fromkeys(_PATCHED.findall(test_patch)):
        only_tests, end = shlex.join(f"--include={path}" for path in paths), secrets.token_hex(8)
        lines += [f"[ -e {_PATCH} ] && git apply --reverse {only_tests} {_PATCH}"]
        lines += [f"git apply - <<'{end}' || exit", test_patch.removesuffix("\n"), end]
    command = shlex.join([test.command, *test.args])
    return "\n".join([*lines, f": '{marks.START_TEST_OUTPUT}'", command, f": '{marks.END_TEST_OUTPUT}'"])


def _apply(patch: str, sandbox: EnvironmentSandbox) -> CommandResult:
    """Try the harness's commands in its order, each on a clean tree. Like it, accept a patch that is already there."""
    sandbox.write(_PATCH, patch if patch.endswith("\n") else f"{patch}\n")
    attempts = (f"{command} {_PATCH} && exit" for command in _harness().run_evaluation.GIT_APPLY_CMDS)
    script = "\ngit checkout -- .; git clean -fd\n".join(attempts) + f"\ngit apply --check --reverse {_PATCH}"
    return sandbox.exec("sh", ["-c", script], timeout=_PATCH_SECONDS)


def _read_log(sandbox: EnvironmentSandbox) -> str | None:
    try:
        with sandbox.open(_LOG.lstrip("/")) as file:
            log = file.read(_LONGEST_LOG + 1)
    except SetupFault:
        raise
    except MachineError:  # The tests removed it, or a limit did.
        return None
    return log.decode(errors="replace") if len(log) <= _LONGEST_LOG else None


def _graded(spec: Any, patch: str, log: str) -> Verdict:
    prediction = {"instance_id": spec.instance_id, "model_patch": patch}
    # The package reads the file in the default encoding.
    with NamedTemporaryFile("w", errors="replace") as file:
        file.write(log)
        file.flush()
        try:
            report = _harness().grading.get_eval_report(spec, prediction, file.name, True)[spec.instance_id]
        except OSError:
            raise
        except Exception as error:  # What a patch prints can break a parser, and the harness counts that as unresolved.
            return Verdict(0, f"{spec.log_parser} could not read the log ({excerpt(describe(error))})")
    if "tests_status" not in report:
        hint = f" ({report['infra_failure_reason']})" if "infra_failure_reason" in report else ""
        return Verdict(0, f"the log does not show a whole run of the tests{hint}")
    counts = (_count(kind, **report["tests_status"][kind]) for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"))
    return Verdict(int(report["resolved"]), ", and ".join(counts))


def _count(kind: str, success: list[str], failure: list[str]) -> str:
    example = f" (not {excerpt(failure[0])})" if failure else ""
    return f"{len(success)} of {len(success) + len(failure)} {kind} passed{example}"

"""These commands make a workspace, its machines and their cases, list and approve them, and check the set-up."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from rich.text import Text
from rich.tree import Tree
from typer import Argument, Option

from machine_api.cli.registration import Command
from machine_api.cli.shell import Exit, MachineArgument, Shell
from machine_api.cli.starting import start_job
from machine_api.cli.terminal import styled
from machine_api.cli.views import new_cases
from machine_api.cli.views.outcome import present
from machine_api.client import Unfinished
from machine_api.operations.cases import CasesFromRuns, DraftCases
from machine_api.operations.doctor import Doctor
from machine_api.operations.git_cases import ALREADY_A_CASE, CasesFromGit
from machine_api.operations.versions import NewMachine
from machine_api.workspace import scaffold
from machine_api.workspace.approval import Review
from machine_core.definition.loading import Loaded, NotApproved
from machine_core.definition.manifest import Manifest
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt


def init(
    shell: Shell,
    directory: Annotated[
        Path | None, Argument(help="Create the workspace in this folder. The default is the current folder.")
    ] = None,
) -> None:
    """No existing file is overwritten."""
    root = directory or shell.folder or Path()
    made = scaffold.init_workspace(root)
    shell.terminal.line(f"Made {', '.join(made)} in {root.resolve()}." if made else "Everything is already there.")
    shell.terminal.line("Try it, free: machine suite haiku --harness echo")
    shell.terminal.document({"workspace": str(root.resolve()), "made": made})


def new(shell: Shell, request: NewMachine) -> None:
    folder = shell.client.perform(request)
    shell.terminal.line(f"Made {folder}. Edit it, then try it, free: machine suite {request.name} --harness echo")
    shell.terminal.document({"name": request.name, "folder": str(folder)})


def doctor(shell: Shell, request: Doctor) -> Exit:
    findings = shell.client.perform(request)
    styles = {"ok": "green", "note": "yellow", "problem": "red"}
    for finding in (one for one in findings if not one.check):
        shell.terminal.line(styled(f"{finding.level:<8}", styles[finding.level]), f"{finding.topic:<10}", finding.text)
    if request.call:  # This table is in Markdown, to be pasted into a bug report.
        shell.terminal.line(f"\n| {'Check':<11} | {'Result':<7} | Detail |\n|{'-' * 13}|{'-' * 9}|--------|")
    for finding in (one for one in findings if one.check):
        level, detail = styled(f"{finding.level:<7}", styles[finding.level]), finding.text.replace("|", r"\|")
        shell.terminal.line(f"| {finding.check:<11} | ", level, f" | {detail} |")
    shell.terminal.document(findings)
    return Exit.REFUSED if any(finding.level == "problem" for finding in findings) else Exit.FINISHED


def approve(
    shell: Shell,
    name: MachineArgument,
    yes: Annotated[bool, Option("--yes", "-y", help="Approve without being asked, as a script must.")] = False,
) -> Exit:
    """An approved machine's code runs outside the sandbox, like that of any other machine. The command exits with code
    1 if you decline."""
    review = Review.of(shell.workspace, name)
    name, terminal = review.snapshot.machine, shell.terminal
    if review.paths:
        terminal.note(review.listing, "")
        if not (yes or _agrees(shell, review)):
            terminal.line(f"{name} is not approved.")
            terminal.document({"machine": name, "approved": False, "files": review.paths})
            return Exit.REFUSED
        review.approve()
    terminal.line(f"{name} is approved. Next: machine suite {name}" if review.paths else f"{name} needs no approval.")
    terminal.document({"machine": name, "approved": True, "files": review.paths})
    return Exit.FINISHED


def _agrees(shell: Shell, review: Review) -> bool:
    if not sys.stdin.isatty():
        raise MachineError(
            f"There is no terminal to ask at. To approve: machine approve {review.snapshot.machine} --yes"
        )
    return shell.terminal.ask(review.question)


def _load_all(shell: Shell, family: str | None = None) -> tuple[list[Manifest], Exit]:
    names = shell.workspace.family(family) if family else shell.workspace.names()
    results = shell.workspace.load_all(names)
    if not results:
        shell.terminal.note(f"There are no machines in {shell.workspace.machines}. Run `machine init`.")
    for name, result in results.items():
        if isinstance(result, NotApproved):
            shell.terminal.note(str(result), "yellow")
        elif not isinstance(result, Loaded):
            shell.terminal.note(f"{name} is broken. {result}", "red")
    shell.terminal.document(
        [r.manifest if isinstance(r, Loaded) else {"name": name, "error": str(r)} for name, r in results.items()]
    )
    manifests = [result.manifest for result in results.values() if isinstance(result, Loaded)]
    none_broken = all(isinstance(result, Loaded | NotApproved) for result in results.values())
    return manifests, Exit.FINISHED if none_broken else Exit.WRONG_USE


def list_machines(shell: Shell) -> Exit:
    manifests, code = _load_all(shell)
    shell.terminal.table(
        ["machine", "model", ">criteria", ">tools", "~intent"],
        (
            [
                m.name,
                m.model,
                "task's" if m.is_inspect_task else str(len(m.criteria)),
                str(len(m.tools)),
                excerpt(m.intent, 100),
            ]
            for m in manifests
        ),
    )
    return code


def tree(
    shell: Shell, name: Annotated[str | None, Argument(help="Show only this machine and its descendants.")] = None
) -> Exit:
    manifests, code = _load_all(shell, name)
    by_name = {manifest.name: manifest for manifest in manifests}
    root = Tree("machines", guide_style="dim")
    branches: dict[str | None, Tree] = {}
    for manifest in manifests:
        label = _describe(manifest, by_name.get(manifest.parent or ""))
        branches[manifest.name] = branches.get(manifest.parent, root).add(label)
    shell.terminal.show(root)
    return code


def _describe(machine: Manifest, parent: Manifest | None) -> Text:
    lines = [styled(machine.name, "bold") + styled(f"  {excerpt(machine.intent, 100)}")]
    inherited = [name for name, criterion in machine.criteria.items() if criterion.added_by != machine.name]
    inherited += [f"{tool.name}()" for tool in machine.tools if tool.added_by != machine.name]
    if inherited:
        lines.append(styled(f"inherits {', '.join(inherited)}", "dim"))
    for name, criterion in machine.criteria.items():
        if criterion.added_by == machine.name:
            graded = f"({criterion.grader.kind}, weight {criterion.weight:g})"
            lines.append(styled(f"+ {name} ", "green") + styled(f"{graded} {excerpt(criterion.description, 90)}"))
    if machine.is_inspect_task:
        lines.append(styled("+ the task's scorers", "green"))
    if tools := [f"{tool.name}()" for tool in machine.tools if tool.added_by == machine.name]:
        lines.append(styled(f"+ {', '.join(tools)}", "green"))
    if parent is None or parent.model != machine.model:
        lines.append(styled(f"model {machine.model}", "dim"))
    return Text("\n").join(lines)


def draft(shell: Shell, request: DraftCases) -> Exit:
    return start_job(shell, request, view=partial(new_cases.drafted, out=request.out))


def from_runs(shell: Shell, request: CasesFromRuns) -> None:
    cases = shell.client.perform(request)
    shell.terminal.document(new_cases.added(shell.terminal, cases))
    if unanswered := sum(case.expected is None for case in cases.kept):
        shell.terminal.line(f"Without an expected answer: {unanswered:,}. Write one, if a grader needs it.")


def from_git(shell: Shell, request: CasesFromGit) -> Exit:
    try:
        training, held_out = shell.client.perform(request)
    except Unfinished as unfinished:
        return present(shell, unfinished.job)
    document = new_cases.added(shell.terminal, training)
    if held_out.added:
        shell.terminal.line(f"Held out the newest {len(held_out.added):,} in {held_out.file}.")
    if training.kept and not request.restate:
        shell.terminal.line(
            "A commit's message may give its fix away, or say too little. Read the inputs, or make the cases with "
            "--restate to have a model write each as a bug report."
        )
    shell.terminal.document(document | {"held_out": len(held_out.added), "holdout_file": str(held_out.file)})
    return Exit.FINISHED if training.kept or ALREADY_A_CASE in training.dropped else Exit.REFUSED


CASES: dict[str, Command] = {"draft": draft, "from-runs": from_runs, "from-git": from_git}

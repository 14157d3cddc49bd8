"""init, new, list and tree."""

from pathlib import Path
from typing import Annotated

from rich.text import Text
from rich.tree import Tree
from typer import Argument, Option

from machine_api.cli.shell import Exit, Shell
from machine_api.cli.terminal import styled
from machine_api.workspace import scaffold
from machine_api.workspace.agent_scaffold import new_agent_machine
from machine_core.definition.approval import NotApproved
from machine_core.definition.loading import Loaded
from machine_core.definition.manifest import Manifest
from machine_core.records.text import excerpt


def init(shell: Shell, directory: Annotated[Path | None, Argument(help="By default, this one.")] = None) -> None:
    """Nothing that is already there is overwritten."""
    root = directory or shell.folder or Path()
    made = scaffold.init_workspace(root)
    shell.terminal.line(f"Made {', '.join(made)} in {root.resolve()}." if made else "Everything is already there.")
    shell.terminal.line("Try it, free: machine suite haiku --harness echo")
    shell.terminal.document({"workspace": str(root.resolve()), "made": made})


def new(
    shell: Shell,
    name: Annotated[str, Argument(help="PARENT/NAME makes a child.")],
    agent: Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="An agent that you already have.")] = None,
) -> None:
    workspace = shell.workspace
    folder = new_agent_machine(workspace, name, agent) if agent else scaffold.new_machine(workspace, name)
    shell.terminal.line(f"Made {folder}. Edit it, then try it, free: machine suite {name} --harness echo")
    shell.terminal.document({"name": name, "folder": str(folder)})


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
        ([m.name, m.model, str(len(m.criteria)), str(len(m.tools)), excerpt(m.intent, 100)] for m in manifests),
    )
    return code


def tree(shell: Shell, name: Annotated[str | None, Argument(help="Only this machine's family.")] = None) -> Exit:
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
    if tools := [f"{tool.name}()" for tool in machine.tools if tool.added_by == machine.name]:
        lines.append(styled(f"+ {', '.join(tools)}", "green"))
    if parent is None or parent.model != machine.model:
        lines.append(styled(f"model {machine.model}", "dim"))
    return Text("\n").join(lines)

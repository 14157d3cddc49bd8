"""This view shows the end of `specialize`. Whichever command shows it also writes the child."""

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown
from machine_api.operations.specialize import write_child
from machine_api.service.records import Job
from machine_core.improve.specialize.draft import hidden_test_criteria
from machine_core.improve.specialize.job import CaseTally, Specialized
from machine_core.records.errors import Caution
from machine_core.records.text import excerpt
from machine_core.stats.power import power_notice


def specialized(shell: Shell, job: Job, result: Specialized | None, verbose: bool) -> Shown:
    if result is None:
        shell.terminal.line(f"Spent {formats.money(job.spent, job.unpriced)}.")
        return Shown()
    child, terminal, workspace = result.child, shell.terminal, shell.workspace
    written = write_child(workspace, job, result)
    inherited = [name for name, criterion in child.criteria.items() if criterion.added_by != child.name]
    added = {name: criterion for name, criterion in child.criteria.items() if name not in inherited}
    held_out = workspace.cases(child.name, held_out=True)
    notices = [*result.doubts, power_notice(len(held_out), workspace.config.defaults.trials)]
    if (needing := hidden_test_criteria(child)) and not any(case.has_hidden_tests for case in held_out):
        notices.append(Caution(f"the cases have no hidden tests, so {needing[0]} will not be measured."))
    commands = [f"machine {verb} {child.name}{shell.workspace_option}" for verb in ("approve", "suite", "train")]

    terminal.line(f"{'Wrote' if written else 'Already written:'} {workspace.machines / child.name}")
    terminal.facts(
        [
            ("intent", excerpt(child.intent, 200)),
            ("model", child.model),
            ("inherits", ", ".join([*inherited, *(f"{tool.name}()" for tool in child.tools)])),
            *(
                ("adds", f"{excerpt(name)} ({c.grader.kind}, weight {c.weight:g}) {excerpt(c.description, 200)}")
                for name, c in added.items()
            ),
            *(_case_facts(result.cases) if result.cases else [("cases", "kept as they were")]),
            ("author", f"{result.author}, asked for the child {result.tries} of at most 3 times"),
            ("spent", formats.money(job.spent, job.unpriced)),
        ]
    )
    terminal.line()
    for notice in notices:
        terminal.line(notice)
    terminal.heading("A model wrote this child, and nothing imports it until you approve it. Next:")
    for command in commands:
        terminal.line(f"  {command}")
    summary = {"child": child.name, "inherited": inherited, "added": list(added), "written": written}
    return Shown(result.model_dump(exclude={"files", "replaces"}) | summary | {"notices": notices, "next": commands})


def _case_facts(tally: CaseTally) -> list[tuple[str, str]]:
    kept = tally.train + tally.holdout
    short = f"; {tally.wanted} were wanted" if kept < tally.wanted else ""
    return [
        ("cases", f"kept {kept} of {tally.drafted} drafted: {tally.train} training, {tally.holdout} held out{short}"),
        *(("dropped", f"{count} × {reason}") for reason, count in tally.dropped.items()),
        *(("lost batches", f"{count} × {reason}") for reason, count in tally.failed_batches.items()),
    ]

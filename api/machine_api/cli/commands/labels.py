"""These commands hand people a random sample of runs to label, and take their labels back."""

import shlex

from machine_api import labels
from machine_api.cli.registration import Command
from machine_api.cli.shell import Shell
from machine_api.operations.labels import ImportLabels, SampleLabels
from machine_core.records.text import plural


def sample(shell: Shell, request: SampleLabels) -> None:
    sheet, terminal = shell.client.perform(request), shell.terminal
    terminal.line(f"Wrote {plural(sheet.runs, 'run')} to {sheet.out}.")
    terminal.line(f"Under `label`, say whether each meets {sheet.criterion}: yes or no.")
    terminal.line("Go from the top. You may stop at any row, but each row that you skip widens the interval.")
    terminal.line(f"Then: machine labels import {shlex.quote(str(sheet.out))}{shell.workspace_option}")
    terminal.document(sheet)


def import_sheet(shell: Shell, request: ImportLabels) -> None:
    taken, terminal = shell.client.perform(request), shell.terminal
    others = {"changed": taken.changed, "already stored": taken.unchanged, "left blank": taken.blank}
    counts = [plural(taken.added, "new label"), *(f"{count:,} {words}" for words, count in others.items() if count)]
    terminal.line(f"{', '.join(counts)}.")
    for job, scores in taken.corrected.items():
        terminal.line()
        terminal.facts([("job", job), *labels.score_facts(scores)])
        for criterion in (name for name, score in scores.items() if score.skipped):
            again = f"machine labels sample {job} --criterion {shlex.quote(criterion)} --unlabelled --out FILE"
            terminal.line(f"For the skipped runs: {again}{shell.workspace_option}")
    terminal.document(taken)


LABELS: dict[str, Command] = {"sample": sample, "import": import_sheet}

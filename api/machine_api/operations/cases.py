"""These operations check a machine's cases, and add more: drafted by a model, or made from its runs."""

from collections import Counter
from operator import itemgetter
from pathlib import Path

from pydantic import Field

from machine_api import formats
from machine_api.client import Client
from machine_api.operations.case_choice import CaseChoice
from machine_api.operations.specialize import Authoring, typical_cases
from machine_api.options import JobOptions, MachineName, Options, QueueOptions, Since
from machine_api.service.records import Job, Reason, every
from machine_api.workspace.case_files import Added, CaseFile, own_cases
from machine_core.definition.workspace import Workspace
from machine_core.improve.gate.compare import fingerprint, identity
from machine_core.improve.specialize.case_writing import DraftCasesSpec, Drafted, DraftOptions
from machine_core.improve.specialize.draft import Brief
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.records.case import Case
from machine_core.records.errors import Conflict, MachineError
from machine_core.records.limits import MAX_CASE_ID_LENGTH


class CheckCases(CaseChoice, QueueOptions):
    """The tests of each coding case must fail without its solution, and pass with it. The command exits with code 1 if
    any case fails this check."""

    name: str | None = Field(None, description="Check this machine's cases and held-out cases.")

    def perform(self, client: Client) -> Job:
        if self.name is None and self.cases is None:
            raise MachineError("Name a machine, or give --cases FILE.")
        name = client.workspace.resolve(self.name) if self.name else ""
        found = list(self.read(client, name))
        if self.cases is None and not self.holdout and client.workspace.case_file(name, held_out=True):
            held_out = self.held_out().read(client, name)
            found += [case.model_copy(update={"id": f"holdout/{case.id}"[:MAX_CASE_ID_LENGTH]}) for case in held_out]
        environment = client.workspace.environment_of(name) if name else None
        spec = CheckCasesSpec(cases=client.upload_cases([case.within(environment) for case in found]))
        return client.submit(spec, JobOptions(**self.given(QueueOptions)))


class Adding(Options):
    name: MachineName
    holdout: bool = Field(False, description="Add to the held-out cases instead of the training cases.")
    out: Path | None = Field(
        None, description="Add the cases to this .json or .jsonl file. The default is the machine's own file."
    )

    def _file(self, workspace: Workspace) -> CaseFile:
        return CaseFile.of(workspace, workspace.resolve(self.name), held_out=self.holdout, out=self.out)


class DraftCases(DraftOptions, Adding, Authoring):
    """Have a model write more cases like a machine's own. Each new case is checked, and duplicates are dropped."""

    focus: str | None = Field(None, description="Say what the cases should test. The default is the machine's intent.")

    def perform(self, client: Client) -> Job:
        self._file(client.workspace)  # A file that cannot be added to is refused before anything is spent.
        machine = client.upload(client.workspace.load(self.name))
        training, secret = (own_cases(client.workspace, machine.name, held_out=side) for side in (False, True))
        # A training case must not be modelled on a held-out one.
        if not (examples := training or (secret if self.holdout else [])):
            raise MachineError(f"{machine.name} has no cases to show the author. Write one or two in its cases.json.")
        focus, model = (self.focus or "").strip() or machine.intent, self.author_model or self.model
        spec = DraftCasesSpec(
            brief=Brief(parent=machine, focus=focus, examples=typical_cases(examples)),
            author=self._author(client, model),
            held_out=self.holdout,
            known=[client.upload_cases(side) for side in (training, secret) if side],
            **self.given(DraftOptions),
        )
        return client.submit(spec, self, self.with_model(model))


def add_drafted(client: Client, job: Job, result: Drafted, out: Path | None) -> Added:
    workspace = client.workspace
    if job.project != workspace.project or job.machine not in workspace.names():
        raise Conflict(f"This is not the workspace of {job.machine}. Go there, and run: machine watch {job.job}")
    file = CaseFile.of(workspace, job.machine, held_out=result.held_out, out=out)
    return Added(file.path, result.checked, result.cases, file.add(result.cases), result.dropped)


class CasesFromRuns(Adding):
    """Make cases from marked, corrected or failed runs. A correction becomes the expected answer."""

    only: Reason | None = Field(None, description="Use only runs of this kind. The default is all three kinds.")
    since: Since = None

    def perform(self, client: Client) -> Added:
        """Of several runs of one input, the newest correction gives the case, or else the newest run does."""
        workspace, find = client.workspace, client.service.runs.case_sources
        name, file, since = workspace.resolve(self.name), self._file(workspace), formats.parse_since(self.since)
        present = set(map(identity, [*own_cases(workspace, name, held_out=self.holdout), *file.cases()]))
        across = set(map(fingerprint, own_cases(workspace, name, held_out=not self.holdout)))
        by_input: dict[bytes, list[tuple[bool, Case]]] = {}
        dropped, checked = Counter[str](), 0
        for source in every(lambda cursor: find(workspace.project, name, self.only, since, cursor)):
            checked += 1
            if source.case is None:
                dropped["It has been pruned"] += 1
                continue
            by_input.setdefault(identity(source.case), []).append((source.is_corrected, source.case))
            if source.held_out is (not self.holdout):
                across.add(fingerprint(source.case))
        cases = []
        for key, alike in reversed(by_input.items()):
            _, case = max(alike, key=itemgetter(0))
            if fingerprint(case) in across:
                dropped[f"Its input is a {'training' if self.holdout else 'held-out'} case"] += len(alike)
            elif key in present:
                dropped["Its input is a case already"] += len(alike)
            else:
                dropped["Another run has the same input"] += len(alike) - 1
                cases.append(case)
        return Added(file.path, checked, cases, file.add(cases), dict((+dropped).most_common()))

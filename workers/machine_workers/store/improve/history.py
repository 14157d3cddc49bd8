"""A machine's history holds its versions, the candidates that they came from, and how each one scored."""

from itertools import takewhile

from pydantic import Field

from machine_core.models.options import ModelOptions
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import candidates
from machine_workers.store.improve.candidates import Candidate
from machine_workers.store.runs import scores
from machine_workers.store.runs.scores import Measurement
from machine_workers.store.versions import versions
from machine_workers.store.versions.versions import Version

Scores = dict[int, Measurement]  # by the version's number


class VersionHistory(Record):
    versions: list[Version] = Field(description="The newest comes first.")
    candidates: dict[str, Candidate] = Field(description="Those that were committed, by their ids.")
    scores: dict[str, Scores] = Field(description="By set of cases, since only those compare. The best set is first.")

    def candidate_of(self, version: Version) -> Candidate | None:
        return self.candidates.get(version.candidate or "")

    @property
    def margins(self) -> list[float]:
        """List the margin of each `no_worse` that the live version builds on, back to the last `better`."""
        committed = map(self.candidate_of, versions.ancestry(self.versions))
        decisions = (candidate.decision for candidate in committed if candidate and candidate.decision)
        since = takewhile(lambda decision: decision.verdict != "better", decisions)
        return [decision.margin for decision in since if decision.verdict == "no_worse"]


def of_machine(tx: Transaction, usual: ModelOptions, project: str, machine: str) -> VersionHistory:
    """The best set of cases is one that the live version was measured on, with as many others as possible."""
    known = versions.history(tx, project, machine)
    live = next((version.number for version in known if version.live), None)
    by_cases = _by_cases(known, scores.of_machine(tx, project, machine))
    return VersionHistory(
        versions=known,
        candidates={one.id: one for one in candidates.committed(tx, usual, project, machine)},
        scores=dict(sorted(by_cases.items(), key=lambda pair: (live not in pair[1], -len(pair[1])))),
    )


def _by_cases(known: list[Version], measured: list[Measurement]) -> dict[str, Scores]:
    """Give each version's latest whole suite on each set of cases, newest first.

    A suite on the version's own model goes before one for which an option named another.
    """
    found: dict[str, Scores] = {}
    for suite in (one for one in reversed(measured) if one.report.is_complete and not one.report.was_dropped):
        for version in (one for one in known if one.manifest.snapshot == suite.snapshot):
            suites, own = found.setdefault(suite.case_set, {}), version.manifest.model
            later = suites.setdefault(version.number, suite)
            if is_same_model(suite.report.model, own) and not is_same_model(later.report.model, own):
                suites[version.number] = suite
    return found

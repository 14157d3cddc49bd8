"""These operations write a random sample of a suite's runs to a sheet, and read people's labels back from it."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from machine_api.client import Client
from machine_api.options import JobId, Options
from machine_api.service.labels import MOST_LABELS, USUAL_DRAW, Draw, LabelCount, LabelSheet, LabelsTaken
from machine_api.workspace import label_sheets, suite_files
from machine_core.records.base import Record
from machine_core.records.errors import Caution, MachineError, NotFound
from machine_core.records.run import Run
from machine_core.records.text import plural
from machine_core.stats.correction import CorrectedScore


class WrittenSheet(Record):
    job: str
    criterion: str
    out: Path
    runs: int


class ImportedLabels(LabelsTaken):
    blank: int = Field(description="Rows without a label.")
    corrected: dict[str, dict[str, CorrectedScore]] = Field(description="By job, and then by criterion.")


class SampleLabels(Options):
    """Write a random sample of a suite's runs to a sheet, for people to label. Each sample adds to the earlier ones."""

    arguments = ("job",)

    job: JobId
    criterion: str | None = Field(
        None, description="Ask for labels on this criterion. You can leave it out if the rubric has only one."
    )
    count: LabelCount = USUAL_DRAW
    out: Path = Field(description="Write the sheet to this new .csv file.")
    unlabelled: bool = Field(
        False, description="Draw no new runs. Write the runs that were drawn earlier and still have no label."
    )

    def perform(self, client: Client) -> WrittenSheet:
        if self.out.suffix.lower() != ".csv":
            raise MachineError(f"--out {self.out}: end its name in .csv. Every spreadsheet opens that.")
        if self.out.exists():
            raise MachineError(f"{self.out} exists, and may hold someone's labels. Name a new file.")
        suite_files.require_writable(None, self.out)
        rubric = client.service.labels.rubric(self.job)
        criterion = rubric.chosen(self.criterion)
        ids = (self._left_over if self.unlabelled else self._drawn)(client, rubric.job, criterion)
        label_sheets.write(self.out, _whole(client, ids), criterion, rubric.criteria[criterion])
        return WrittenSheet(job=rubric.job, criterion=criterion, out=self.out, runs=len(ids))

    def _drawn(self, client: Client, job: str, criterion: str) -> list[str]:
        if not (ids := client.service.labels.draw(job, Draw(criterion=criterion, count=self.count))):
            raise MachineError(f"Every case of job {job} has been drawn. For the runs without a label: --unlabelled")
        if len(ids) < self.count:
            client.notify(Caution(f"Only {plural(len(ids), 'case')} remained, and a sample takes one run of each."))
        if len(ids) > self.count:
            late = plural(len(ids) - self.count, "run")
            client.notify(Caution(f"The sheet starts with {late} that an earlier draw missed for lack of a score."))
        return ids

    def _left_over(self, client: Client, job: str, criterion: str) -> list[str]:
        if not (ids := client.service.labels.unlabelled(job, criterion)):
            raise MachineError(f"No drawn run of job {job} lacks a label. To draw more, leave out --unlabelled.")
        return ids[: self.count if "count" in self.model_fields_set else MOST_LABELS]


def _whole(client: Client, ids: list[str]) -> Iterator[Run]:
    for id in ids:
        if not (run := client.service.runs.get(id).run):
            raise MachineError(f"Run {id} has been pruned, so nobody can judge it. Run the suite again.")
        yield run


class ImportLabels(Options):
    """Store the labels in a sheet as your reviews. If any row is unclear, nothing is stored."""

    arguments = ("file",)

    file: Path = Field(description="Give a sheet from `machine labels sample`, saved as .csv, .tsv or .xlsx.")

    def perform(self, client: Client) -> ImportedLabels:
        labels, blank = label_sheets.read(self.file)
        if not labels:
            raise MachineError(f"{self.file} has no labels. Write yes or no in its label column, and save it.")
        try:
            taken = client.service.labels.put(LabelSheet(labels=labels))
        except NotFound as error:
            raise NotFound(f"{self.file}: {error}") from None
        corrected = {job: client.service.labels.corrected(job) for job in taken.jobs}
        return ImportedLabels(**dict(taken), blank=blank, corrected=corrected)

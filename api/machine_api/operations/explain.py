"""These operations say why runs fail, and have a model read stored runs to answer a question or to compare them."""

from typing import Annotated

from pydantic import Field

from machine_api.client import Client
from machine_api.options import Flag, JobId, JobOptions
from machine_api.service.explanations import RunsWanted
from machine_api.service.records import Job
from machine_core.jobs.explain.explanation import Explanation
from machine_core.jobs.explain.job import SAMPLE, ExplainSpec
from machine_core.jobs.explain.question import QuestionSpec
from machine_core.jobs.preference import PreferenceSpec
from machine_core.jobs.report import require_scaled
from machine_core.jobs.suite import SuiteChecks
from machine_core.models.options import Name
from machine_core.models.registry import is_placeholder
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_RUNS_READ
from machine_core.records.text import plural


class Explain(JobOptions):
    """The command is free unless you give --model or --ask. If you give two suites, it shows which causes grew in the
    second."""

    arguments = ("job", "later")

    job: JobId
    later: str | None = Field(None, description="Compare the first suite with this later one.")
    model: Name | None = Field(None, description="Have this model read the failed runs and find the causes.")
    ask: Annotated[str | None, Flag(metavar="QUESTION")] = Field(
        None,
        max_length=4_000,
        description="Have the judge answer this yes-or-no question about every run, and report how often it says yes.",
    )
    limit: int | None = Field(None, ge=1, description="Have the model read only a random sample of this many cases.")

    @property
    def calls_a_model(self) -> bool:
        return bool(self.model) or self.ask is not None

    def without_a_model(self, client: Client) -> Explanation:
        self.require_unset(["limit"], "--model or --ask")
        return client.service.explanations.explain(self.later or self.job, self.later and self.job)

    def perform(self, client: Client) -> Explanation | Job:
        if not self.calls_a_model:
            return self.without_a_model(client)
        if self.ask is not None and not self.ask.strip():
            raise MachineError('--ask needs a question that yes or no answers, such as "Did it edit the tests?"')
        wanted = RunsWanted(jobs=[self.job, *filter(None, [self.later])], cases=self.limit)
        found = client.service.explanations.runs_to_read(wanted)
        if self.ask:
            runs = sum(len(suite.trials) for suite in found.suites)
            return start_reading(client, self, QuestionSpec(**dict(found), question=self.ask), runs)
        for suite in found.suites:
            require_scaled(f"Job {suite.job}", suite.unscaled)
        if not (failed := sum(len(suite.failed) for suite in found.suites)):
            raise MachineError("No graded run failed, so a model has nothing to explain.")
        return start_reading(client, self, ExplainSpec(**dict(found)), failed, min(failed, SAMPLE) + 1)


def judge_pairs(
    client: Client, options: JobOptions, jobs: list[str], guidance: str, limit: int | None, checks: SuiteChecks | None
) -> Job:
    found = client.service.explanations.runs_to_read(RunsWanted(jobs=jobs, cases=limit))
    spec = PreferenceSpec(**dict(found), guidance=guidance, checks=checks)
    if not (pairs := sum(map(len, spec.cases))):
        raise MachineError("The two suites hold the same runs, through --reuse. To measure a change, leave that out.")
    chosen = options.model or options.judge_model or client.model_options(options.models).default_judge_model
    if not chosen and len({client.service.experiments.setup(job).get("model") for job in jobs}) > 1:
        raise MachineError(
            "The suites ran on different models, and a model may favour its own replies. Name the judge with --model."
        )
    return start_reading(client, options, spec, 2 * pairs)


def start_reading(
    client: Client,
    options: JobOptions,
    spec: ExplainSpec | QuestionSpec | PreferenceSpec,
    runs: int,
    more_calls: int = 0,
) -> Job:
    """--model names the reader. Without it, the reader is chosen as the last suite's judges were."""
    if runs > MAX_RUNS_READ:
        raise MachineError(
            f"A model may read {MAX_RUNS_READ:,} runs in one job, not {runs:,}. Take fewer with --limit."
        )
    given = options.models
    reader = {"judge_model": given.model or given.judge_model, "judge_effort": given.effort or given.judge_effort}
    models = given.model_copy(update={"model": None, "effort": None, **reader})
    if not models.judge_model and client.service.jobs.get(suite := spec.suites[-1].job).kind != "grade":
        models = models.over(client.service.experiments.options(suite).model_copy(update={"tier": None}))
    if is_placeholder(client.model_options(models).named_provider or ""):
        raise MachineError("The echo harness cannot read runs. Choose a model with --harness and --model.")
    client.notify(f"A model will be called about {plural(runs + more_calls, 'time')}.")
    return client.submit(spec, options, models)

"""These operations list jobs, and go on with one."""

from collections.abc import Iterator

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.grading import announce, corrections
from machine_api.options import JobId, JobOptions, Options, QueueOptions
from machine_api.service.jobs import ResumeRequest
from machine_api.service.records import Job, JobStatus, every


class FindJobs(Options):
    member: str | None = Field(None, description="List only this member's jobs.")
    status: JobStatus | None = Field(None, description="List only the jobs that have this status.")

    def perform(self, client: Client) -> Iterator[Job]:
        """The newest come first."""
        return every(lambda cursor: client.service.jobs.find(member=self.member, status=self.status, cursor=cursor))


class Resume(JobOptions):
    """Finished runs are not repeated. --budget sets the job's new total, which includes what it has already spent."""

    arguments = ("job",)

    job: JobId
    regrade: bool = Field(False, description="Grade all of the job's runs again, with the working tree's rubric.")

    def perform(self, client: Client) -> Job:
        config, budget = client.workspace.config, client.budget(self)
        request = ResumeRequest(
            budget=None if self.budget is None else "none" if budget is None else budget,
            options=self.models.model_copy(update={"prices": config.prices, "providers": config.providers}),
            **self.given(QueueOptions),
        )
        if self.regrade:
            job = client.service.jobs.get(self.job)
            announce(client, found := corrections(client, job.machine, job.job))
            rubric = client.upload(client.workspace.load(job.machine))
            request = request.model_copy(update={"rubric": rubric, "corrected": found.sets})
        return client.service.jobs.resume(self.job, request)

"""One model call."""

from machine_core.jobs.ask import AskSpec
from machine_core.records.messages import AssistantMessage
from machine_core.records.stopwatch import Stopwatch
from machine_workers.runtime.attempt import Attempt


def ask(attempt: Attempt, spec: AskSpec) -> AssistantMessage:
    (route,) = spec.routes(attempt.job.routing)
    return attempt.model(route, Stopwatch(), lambda request: None).complete(spec.prompt)

"""A trial's run is stored through its attempt, so the next attempt goes on from it and pays for nothing twice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from machine_core.definition.machine import Machine
from machine_core.models.prompt import OnDelta, Prompt, StreamingModel
from machine_core.models.route import Route
from machine_core.records.faults import Interruption, Park, ProviderFault
from machine_core.records.messages import (
    AssistantMessage,
    Message,
    SampledTokens,
    ToolResult,
    token_data,
    with_token_data,
)
from machine_core.records.run import Run, Stopwatch
from machine_core.records.text import excerpt
from machine_core.run.recording import Entry
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.database.writer import Writer
from machine_workers.store.runs import blobs, tokens
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import job_faults, tasks
from machine_workers.store.scheduling.job_faults import ToolReport, ToolState, UnmappedName
from machine_workers.store.scheduling.tasks import NewStep, TaskProgress


class TrialRecorder:
    """This is both the `Recorder` and the `Models` of a trial."""

    def __init__(self, attempt: Attempt, origin: Origin, routes: Sequence[Route], stored: Run | None) -> None:
        self.routes = routes
        self.blob: Callable[[str], bytes] | None = attempt.environments.blob
        self._attempt = attempt
        self._origin = origin
        self._stored = stored
        self._id = ""

    def model(self, speaker: Machine, route: Route, run: Run, clock: Stopwatch) -> StreamingModel:
        recorded = {reply.request.call for reply in run.replies if reply.request}
        model = self._attempt.model(route, clock, run.note_request, run.id, recorded)
        return _TokenKeeper(model, self._attempt.host.writer, self._id) if route.weights else model

    def first_unmapped(self, speaker: Machine, name: str) -> str:
        host, asked = self._attempt.host, UnmappedName(self._attempt.job.id, speaker.name, name)
        known = host.unmapped_names(asked.job)
        if speaker.name not in known:
            known[speaker.name] = host.writer.call(job_faults.first_unmapped, asked)
        return known[speaker.name]

    @contextmanager
    def recording(self, new: Run) -> Iterator[Run]:
        attempt, run = self._attempt, self._stored or new
        self._id = run.id
        if run is new:
            run.version, run.trial = attempt.job.version, attempt.claim.trial
            run.conditions = attempt.conditions if attempt.job.spec.kind == "suite" else {}
            attempt.emit(
                "run.started", run.id, machine=run.machine, case=run.case_id, trial=run.trial, harness=run.harness
            )
        for side in run.sides:
            take_back_failed_call(attempt, side, attempt.job.id, "reported")
        try:
            yield run
        finally:
            has_asked = attempt.batch_line or any(side.requests or side.replies for side in run.sides)
            if run.error or run.stop_reason or has_asked:
                attempt.note(RunRows.of(run, self._origin, None, graded_in=attempt.job.id))

    def add(self, run: Run, entry: Entry) -> None:
        writer, progress = self._attempt.host.writer, TaskProgress(self._attempt.claim.fence)
        if entry.is_summary_due:
            rows = RunRows.of(run, self._origin, None, graded_in="", with_trajectory=not entry.number, is_running=True)
            progress = TaskProgress.of_run(progress.fence, rows)
        body, parts = blobs.split_off(entry.step.model_dump_json()) if entry.number else (None, {})
        step = NewStep(progress, run.id, entry.number, body, {**entry.new_blobs, **parts}, entry.unused_blobs)
        # The next call's reservation is committed no earlier than this, and waits. Blobs must not pile up in memory.
        if not (step.blobs or step.unused_blobs):
            writer.post(tasks.add_steps, step)
        elif not writer.call(tasks.add_steps, step):
            raise Interruption

    def hear(self, speaker: Machine, message: Message) -> None:
        emit, name = self._attempt.emit, speaker.name
        if isinstance(message, AssistantMessage):
            calls = [excerpt(call.name) for call in message.tool_calls]
            emit("run.replied", self._id, machine=name, text=excerpt(message.text), calls=calls)
        elif isinstance(message, ToolResult):
            emit("run.used_tool", self._id, machine=name, tool=excerpt(message.name), failed=message.is_error)
            self._check_tool(message)

    def _check_tool(self, result: ToolResult) -> None:
        """Until some call of a tool has worked, a run whose call raised waits.

        So the model is neither paid to cope with a broken tool nor graded on it. A `MachineError` shows nothing
        either way, since it may only say that the arguments did not fit.
        """
        attempt = self._attempt
        working = attempt.host.working_tools(attempt.job.id)
        if result.name in working or (result.is_error and not result.exception):
            return
        report = ToolReport(attempt.claim.fence, result.name, result.traceback)
        if attempt.host.writer.call(job_faults.check_tools, report) != "unproven":
            working.add(result.name)
        elif result.exception:
            raise Park


def take_back_failed_call(attempt: Attempt, run: Run, job: str, *states: ToolState) -> None:
    """If that job left the tool in one of these states, it may since have been mended, so the call is made again."""
    last = run.trajectory[-1] if run.trajectory else None
    if isinstance(last, ToolResult) and last.exception:
        with attempt.host.database.read() as tx:
            state, _ = job_faults.tool_state(tx, job, last.name)
        if state in states:
            run.trajectory.pop()


class _TokenKeeper:
    """This moves a rollout's token ids out of its replies and into blobs."""

    def __init__(self, model: StreamingModel, writer: Writer, run: str) -> None:
        self._model = model
        self._writer = writer
        self._run = run
        self._last: tokens.TokenBlob | None = None

    def complete(self, prompt: Prompt, on_delta: OnDelta | None = None) -> AssistantMessage:
        reply = self._model.complete(prompt, on_delta)
        turn = SampledTokens.model_validate(data) if (data := token_data(reply)) else None
        if turn is None or len(turn.logprobs) != len(turn.sampled):
            raise ProviderFault("rejected", "The server sent no logprob for each token, so nothing can be learned.")
        self._writer.call(tokens.add, blob := tokens.TokenBlob.of(self._run, turn, self._last))
        self._last = blob
        return with_token_data(reply, {"blob": blob.hash})

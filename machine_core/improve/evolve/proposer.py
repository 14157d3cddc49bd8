"""The proposer makes one candidate. Each of its turns, and each thing that it asks for, is a child job."""

from dataclasses import dataclass, field

from pydantic import ValidationError

from machine_core.definition.snapshot import LOOP_FILE
from machine_core.improve.evolve import proposer_tools as tools
from machine_core.improve.evolve.proposer_tools import READING, TOOLS, briefing
from machine_core.improve.evolve.revision import Revision, RevisionDraft, ToolRefusal
from machine_core.improve.evolve.steps import (
    BuildResult,
    Built,
    Proposed,
    SearchSetup,
    Seen,
    browse_archive,
    evaluate_revision,
    submit_revision,
)
from machine_core.improve.evolve.validation import build_revision
from machine_core.jobs.shared_steps import ask
from machine_core.jobs.spec import Failure, JobFailed, Stages, result_of
from machine_core.jobs.step import staged_step
from machine_core.models.prompt import Prompt
from machine_core.records.errors import describe
from machine_core.records.faults import StopReason
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.records.text import excerpt

IDLE_TURNS = 6

_CALLS_IN_A_TURN = 8

_HOW = """\
Register a revision with build_revision or edit_revision, try it with evaluate_revision, and refine it with
edit_revision for as long as that pays. End with submit_revision. You have {turns} turns."""
_NUDGE = f"You have not built or edited for {IDLE_TURNS} turns, so your reading tools are withdrawn until you do."
_NOT_PROPOSED = ToolRefusal("not_proposed", "It is not for you to end the search. Build a revision, and submit it.")


@dataclass
class ProposerWorkspace:
    bench: SearchSetup
    iteration: int
    parent: Revision
    baseline: Revision
    patience: int

    drafts: list[int] = field(default_factory=list)  # the invalid ones too
    registered: dict[str, Built] = field(default_factory=dict)
    best: Revision | None = None
    misses: int = 0  # scored revisions in a row that did not beat the best
    idle_turns: int = 0
    submitted: Built | None = None

    @property
    def may_read(self) -> bool:
        return self.idle_turns < IDLE_TURNS

    @property
    def favourite(self) -> Built | None:
        """Give the best, or else the newest that is not known to be invalid."""
        sound = [built for built in self.registered.values() if not built.revision.is_invalid]
        return self.registered[self.best.name] if self.best else next(reversed(sound), None)

    def carry_out(self, key: str, call: ToolCall) -> Stages[str]:
        """This may raise `ToolRefusal`. Whatever is refused here starts no job, and so costs nothing."""
        use = self._parsed(call)
        if isinstance(use, tools.BuildRevision | tools.EditRevision):
            return (yield from self._build(key, use))
        if isinstance(use, tools.EvaluateRevision):
            built = yield from self.evaluated(key, self._own(use.revision))
            return f"{_result_of(built.revision)}\n\n{self._leaderboard()}"
        if isinstance(use, tools.SubmitRevision):
            built = yield from self.evaluated(key, self._own(use.revision))
            if built.revision.is_invalid:
                raise ToolRefusal("invalid", _result_of(built.revision))
            self.submitted = built
            return f"{built.revision.name} is submitted."
        action = use.name.removesuffix("_archive")
        seen: Seen = yield from result_of(key, browse_archive(bench=self.bench, action=action, **dict(use)))
        if seen.is_error:
            raise ToolRefusal("no_such_file", seen.text)
        return seen.text

    def _parsed(self, call: ToolCall) -> tools.ProposerTool:
        if (use := tools.TOOLS.get(call.name)) is None:
            raise ToolRefusal("no_such_tool", f"There is no tool {excerpt(call.name)!r}.")
        if use in tools.BUILDING and self.best and self.misses >= self.patience:
            why = f"{self.misses} scored in a row did not beat {self.best.name}"
            raise ToolRefusal("stopped", f"No more revisions: {why}. Call submit_revision with {self.best.name}.")
        if use is tools.BuildRevision and self.registered:
            raise self._edits_only()
        if use in tools.READING and not self.may_read:
            raise ToolRefusal("reading_withdrawn", "You have read enough. Build, edit or submit a revision.")
        try:
            return use.model_validate_json(call.arguments.strip() or "{}")
        except ValidationError as error:
            raise ToolRefusal("arguments", excerpt(describe(error), 600)) from None

    def _edits_only(self) -> ToolRefusal:
        base = self.best.name if self.best else next(reversed(self.registered), self.parent.name)
        yours = ", ".join(self.registered) or "none yet"
        return ToolRefusal(
            "edits_only", f"Your revisions: {yours}. Call edit_revision with base {base} and some edits."
        )

    def _build(self, key: str, use: tools.BuildRevision | tools.EditRevision) -> Stages[str]:
        claim = {"hypothesis": use.hypothesis, "predicted": use.predicted_gain}
        if isinstance(use, tools.BuildRevision):
            draft = RevisionDraft(parent=self.parent.number, files=use.files, **claim)
        elif edits := [hunk for hunk in use.edits if hunk.search != hunk.replace]:
            draft = RevisionDraft(parent=int(use.base[1:]), edits=edits, **claim)
        else:
            raise self._edits_only()
        building = build_revision(bench=self.bench, iteration=self.iteration, draft=draft)
        result: BuildResult = yield from result_of(key, building)
        if result.refusal:
            raise ToolRefusal(*result.refusal)
        assert result.built
        revision = result.built.revision
        self.drafts.append(revision.number)
        self.idle_turns = 0
        if revision.problem:
            raise ToolRefusal(revision.problem.kind, f"{revision.problem.text} It is archived as {revision.name}.")
        self.registered[revision.name] = result.built
        return f"{revision.name} is registered."

    def _own(self, name: str) -> Built:
        if name not in self.registered:
            yours = ", ".join(self.registered) or "none yet"
            raise ToolRefusal("not_built_here", f"{name} is not a revision that you registered. Yours: {yours}.")
        return self.registered[name]

    def evaluated(self, key: str, built: Built) -> Stages[Built]:
        """A revision keeps its first score, so that none can be run until it is lucky."""
        if built.revision.measure or built.revision.is_invalid:
            return built
        assert built.machine
        evaluation = evaluate_revision(bench=self.bench, revision=built.revision.number, machine=built.machine)
        revision: Revision | Failure = (yield {key: evaluation})[key]
        if isinstance(revision, Failure):
            return built
        if revision.measure:
            if self.best and self.best.measure and revision.measure.score <= self.best.measure.score:
                self.misses += 1
            else:
                self.best, self.misses = revision, 0
        self.registered[revision.name] = Built(revision=revision, machine=built.machine)
        return self.registered[revision.name]

    def _leaderboard(self) -> str:
        rows = [(self.baseline, " (live)"), *([(self.parent, " (parent)")] if self.parent.iteration else [])]
        for built in self.registered.values():
            rows.append((built.revision, " (your best)" if built.revision == self.best else ""))
        scores = (f"{one.name} {f'{one.measure.score:.3f}' if one.measure else 'no score'}{mark}" for one, mark in rows)
        return "\n".join(["Leaderboard:", *scores])


def _result_of(revision: Revision) -> str:
    if measure := revision.measure:
        return (
            f"{revision.name} scored {measure.score:.3f}, at {measure.tokens:,.0f} tokens and {measure.turns:.1f} "
            f"turns a run, with {measure.timeouts} time-outs and {measure.crashes} crashes. See {revision.name}/traces."
        )
    return f"{revision.name} has no score. {revision.problem.text if revision.problem else 'Its evaluation failed.'}"


@staged_step(wording=["assignment"])
def proposer(
    *,
    bench: SearchSetup,
    iteration: int,
    assignment: str,
    parent: Revision,
    baseline: Revision,
    patience: int,
    turns: int,
    model: str | None,
) -> Stages[Proposed]:
    workspace = ProposerWorkspace(bench, iteration, parent, baseline, patience)
    paths = ["summary.md", f"{parent.name}/{LOOP_FILE}"]
    seen = yield {path: browse_archive(bench=bench, action="read", path=path) for path in paths}
    shown = [f"{path}:\n{seen[path].text}" for path in paths if isinstance(seen[path], Seen)]
    trace: list[Message] = [
        SystemMessage(text=f"{briefing(bench)}\n\n{_HOW.format(turns=turns)}"),
        UserMessage(text="\n\n".join([assignment, *shown])),
    ]
    for turn in range(1, turns + 1):
        offered = [use.tool() for use in TOOLS.values() if workspace.may_read or use not in READING]
        key, prompt = f"turn {turn}", Prompt(messages=trace, tools=offered, purpose="proposer")
        reply: AssistantMessage | Failure = (yield {key: ask(machine=bench.machine, model=model, prompt=prompt)})[key]
        if isinstance(reply, Failure):
            if not workspace.registered:
                raise JobFailed(reply.reason)
            break
        trace += [reply, *(yield from _answers(key, reply.tool_calls, workspace))]
        if workspace.submitted or workspace.idle_turns > 2 * IDLE_TURNS:
            break
    chosen = workspace.submitted or workspace.favourite  # What it has paid for is not lost for want of a last call.
    if chosen and not workspace.submitted:
        chosen = yield from workspace.evaluated("last evaluation", chosen)
    stop: StopReason = "finished" if workspace.submitted else "step_limit"
    submitting = submit_revision(
        bench=bench, chosen=chosen, drafts=workspace.drafts, model=model, trace=trace, stop_reason=stop
    )
    proposed: Proposed = yield from result_of("submit", submitting)
    return proposed


def _answers(key: str, calls: list[ToolCall], workspace: ProposerWorkspace) -> Stages[list[Message]]:
    answers: list[Message] = [] if calls else [UserMessage(text=str(_NOT_PROPOSED))]
    drafts_before = len(workspace.drafts)
    for place, call in enumerate(calls, 1):
        try:
            if workspace.submitted or place > _CALLS_IN_A_TURN:
                raise ToolRefusal("too_many", f"A turn ends with a submission, or after {_CALLS_IN_A_TURN} calls.")
            text = yield from workspace.carry_out(f"{key} call {place}", call)
            answers.append(ToolResult(call_id=call.id, name=call.name, text=text))
        except ToolRefusal as refusal:
            answers.append(ToolResult(call_id=call.id, name=call.name, text=str(refusal), is_error=True))
    if len(workspace.drafts) == drafts_before:
        workspace.idle_turns += 1
    if workspace.idle_turns == IDLE_TURNS and not workspace.submitted:
        answers.append(UserMessage(text=_NUDGE))
    return answers

"""The agent that makes one candidate. Each of its turns, and each thing that it asks for, is a child job."""

from typing import ClassVar, Literal

from machine_core.definition.loop_files import LOOP_FILE
from machine_core.improve.evolve.briefing import briefing
from machine_core.improve.evolve.proposer_tools import READING, TOOLS
from machine_core.improve.evolve.proposer_workspace import IDLE_TURNS, ProposerWorkspace
from machine_core.improve.evolve.revision import Revision
from machine_core.improve.evolve.sources import ToolRefusal
from machine_core.improve.evolve.steps import BrowseSpec, Proposed, SearchStep, Seen, SubmitSpec
from machine_core.jobs.ask import AskSpec
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages, result_of
from machine_core.models.prompt import Prompt
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolResult, UserMessage

_CALLS_IN_A_TURN = 8

_HOW = """\
Register a revision with build_revision or edit_revision, try it with evaluate_revision, and refine it with
edit_revision for as long as that pays. End with submit_revision. You have {turns} turns."""
_NUDGE = f"You have not built or edited for {IDLE_TURNS} turns, so your reading tools are withdrawn until you do."
_NOT_PROPOSED = ToolRefusal("not_proposed", "It is not for you to end the search. Build a revision, and submit it.")


class ProposerSpec(SearchStep, StagedSpec):
    Result = Proposed
    wording: ClassVar[set[str]] = {"assignment"}
    kind: Literal["proposer"] = "proposer"

    iteration: int
    assignment: str
    parent: Revision
    baseline: Revision
    patience: int
    turns: int
    model: str | None

    def stages(self) -> Stages[Proposed]:
        workspace = ProposerWorkspace(self.bench, self.iteration, self.parent, self.baseline, self.patience)
        trace = yield from self._opening()
        for turn in range(1, self.turns + 1):
            key = f"turn {turn}"
            reply: AssistantMessage | Failure = (yield {key: self._asking(trace, workspace)})[key]
            if isinstance(reply, Failure):
                if not workspace.registered:
                    raise JobFailed(reply.reason)
                break
            trace += [reply, *(yield from _answers(key, reply.tool_calls, workspace))]
            if workspace.submitted or workspace.idle_turns > 2 * IDLE_TURNS:
                break

        chosen = workspace.submitted or workspace.favourite  # what it has paid for is not lost for want of a last call
        if chosen and not workspace.submitted:
            chosen = yield from workspace.evaluated("last evaluation", chosen)
        submitting = SubmitSpec(
            bench=self.bench,
            chosen=chosen,
            drafts=workspace.drafts,
            model=self.model,
            trace=trace,
            stop_reason="finished" if workspace.submitted else "step_limit",
        )
        proposed: Proposed = yield from result_of("submit", submitting)
        return proposed

    def _opening(self) -> Stages[list[Message]]:
        paths = ["summary.md", f"{self.parent.name}/{LOOP_FILE}"]
        seen = yield {path: BrowseSpec(bench=self.bench, action="read", path=path) for path in paths}
        shown = [f"{path}:\n{seen[path].text}" for path in paths if isinstance(seen[path], Seen)]
        return [
            SystemMessage(text=f"{briefing(self.bench)}\n\n{_HOW.format(turns=self.turns)}"),
            UserMessage(text="\n\n".join([self.assignment, *shown])),
        ]

    def _asking(self, trace: list[Message], workspace: ProposerWorkspace) -> AskSpec:
        offered = [use.tool() for use in TOOLS.values() if workspace.may_read or use not in READING]
        prompt = Prompt(messages=trace, tools=offered, purpose="proposer")
        return AskSpec(machine=self.bench.machine, model=self.model, prompt=prompt)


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

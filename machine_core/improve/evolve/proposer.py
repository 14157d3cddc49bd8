"""The agent that makes one candidate. Each of its turns, and each thing that it asks for, is a child job."""

from machine_core.definition.loop_files import LOOP_FILE
from machine_core.improve.evolve.briefing import briefing
from machine_core.improve.evolve.proposer_tools import READING, TOOLS
from machine_core.improve.evolve.proposer_workspace import IDLE_TURNS, ProposerWorkspace
from machine_core.improve.evolve.revision import Revision
from machine_core.improve.evolve.sources import ToolRefusal
from machine_core.improve.evolve.steps import Proposed, SearchSetup, Seen, browse_archive, submit_revision
from machine_core.jobs.ask import ask
from machine_core.jobs.spec import Failure, JobFailed, Stages, result_of
from machine_core.jobs.step import staged_step
from machine_core.models.prompt import Prompt
from machine_core.records.faults import StopReason
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolResult, UserMessage

_CALLS_IN_A_TURN = 8

_HOW = """\
Register a revision with build_revision or edit_revision, try it with evaluate_revision, and refine it with
edit_revision for as long as that pays. End with submit_revision. You have {turns} turns."""
_NUDGE = f"You have not built or edited for {IDLE_TURNS} turns, so your reading tools are withdrawn until you do."
_NOT_PROPOSED = ToolRefusal("not_proposed", "It is not for you to end the search. Build a revision, and submit it.")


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

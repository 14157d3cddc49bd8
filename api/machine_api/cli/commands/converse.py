"""This command shows a conversation as it is spoken."""

from machine_api import formats
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.views import runs as view
from machine_api.cli.views.speech import Speech
from machine_api.operations.converse import Converse
from machine_api.sessions.conversation import Conversation
from machine_core.definition.machine import Machine
from machine_core.models.prompt import Delta
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.messages import Message
from machine_core.records.money import to_dollars


def converse(shell: Shell, request: Converse) -> Exit:
    (conversation, chosen), grade = request.begin(shell.client), request.grade
    fault = None
    try:
        _hold(shell, conversation, chosen)
        if grade:
            conversation.grade()
    except MachineError as error:
        fault = str(error)
    _conclude(shell, conversation, fault)
    is_ungraded = grade and any(side.summary.status != "graded" for side in conversation.stored)
    return Exit.INCOMPLETE if fault or is_ungraded else Exit.FINISHED


def _hold(shell: Shell, conversation: Conversation, case: Case) -> None:
    speech = Speech(shell.terminal)
    speaking = None

    def show(speaker: Machine, event: Delta | Message) -> None:
        nonlocal speaking
        if speaker is not speaking:
            speaking = speaker
            shell.terminal.heading(speaker.name)
        speech.show(event)

    try:
        conversation.hold(case, show)
    finally:
        speech.end_line()


def _conclude(shell: Shell, conversation: Conversation, fault: str | None) -> None:
    terminal, spent = shell.terminal, conversation.account.balance().spent
    for side in conversation.stored:
        if side.scorecards:
            terminal.heading(f"{side.summary.machine}, by its rubric")
            view.scores(terminal, side.scorecards[0])
    stop = conversation.stored[0].summary.stop_reason if conversation.stored else None
    runs = [f"{side.summary.machine}'s run {side.summary.id}" for side in conversation.stored]
    unpriced = any(side.summary.unpriced or side.summary.judge_unpriced for side in conversation.stored)
    terminal.line()
    terminal.note(
        " · ".join(
            [*runs, *([] if stop in (None, "finished") else [f"stopped: {stop}"]), formats.money(spent, unpriced)]
        )
    )
    if fault:
        terminal.note(fault, "red")
    sides = [{"machine": side.summary.machine, **view.document(side)} for side in conversation.stored]
    terminal.document({"sides": sides, "turns": _turns(conversation), "spent_usd": to_dollars(spent), "error": fault})


def _turns(conversation: Conversation) -> list[dict[str, str]]:
    main, other = (speaker.machine.name for speaker in conversation.speakers)
    run = conversation.stored[0].run if conversation.stored else None
    speakers = {"assistant": main, "user": other}
    said = (message for message in (run.trajectory if run else ()) if message.role in speakers and message.text)
    return [{"machine": speakers[message.role], "text": message.text} for message in said]

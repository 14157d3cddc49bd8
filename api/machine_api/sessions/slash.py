"""A chat's slash commands are plain functions from a session and the rest of the line to text."""

import re
from collections.abc import Callable
from inspect import getdoc

from machine_api.formats import format_scorecard, money
from machine_api.service.records import Mark
from machine_api.sessions.session import Session
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money
from machine_core.records.text import excerpt, printable


def score(session: Session, text: str) -> str:
    """Grade the last reply."""
    return format_scorecard(session.grade().scorecards[0])


def good(session: Session, text: str) -> str:
    """Mark the last reply good, with a reason if you like."""
    return f"Marked run {session.mark(Mark(mark='good', text=text or None)).run} good."


def bad(session: Session, text: str) -> str:
    """Mark the last reply bad, with a reason if you like."""
    return f"Marked run {session.mark(Mark(mark='bad', text=text or None)).run} bad."


def correct(session: Session, text: str) -> str:
    """Say what the last reply should have been."""
    if not text:
        raise MachineError("Give the better reply: /correct TEXT")
    return f"Stored your correction of run {session.mark(Mark(mark='correct', text=text)).run}."


def undo(session: Session, text: str) -> str:
    """Put back the files that the last turn changed, deleted or added."""
    if text:
        raise MachineError("/undo takes nothing after it. Repeat it to go further back.")
    return str(session.undo())


def machine(session: Session, text: str) -> str:
    """Show the criteria, the tools and the spend."""
    manifest = session.manifest
    lines = [title(session), manifest.intent, "", "Criteria"]
    lines += [
        f"  {name} (weight {criterion.weight:g}, {criterion.grader.kind}): {criterion.description}"
        for name, criterion in manifest.criteria.items()
    ]
    lines += ["Tools" if manifest.tools else "No tools"]
    lines += [f"  {tool.name}: {excerpt(tool.description, 100)}" for tool in manifest.tools]
    return "\n".join([*lines, "", f"Spent {spend(session)}. See: machine ledger --job {session.account.id}"])


COMMANDS: dict[str, Callable[[Session, str], str]] = {
    command.__name__: command for command in (score, good, bad, correct, undo, machine)
}
SUMMARIES = {name: getdoc(command) or "" for name, command in COMMANDS.items()}


def parse(line: str) -> tuple[str, str] | None:
    """Split off a command's name. A line that begins with a path, such as /etc/hosts, is no command."""
    found = re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", line.strip(), re.DOTALL)
    return (found[1], found[2] or "") if found else None


def execute(session: Session, name: str, text: str) -> str:
    """Give the command's answer, safe to print. Raise `MachineError` where it cannot be done."""
    if name not in COMMANDS:
        raise MachineError(f"There is no command /{name}. /help lists those there are.")
    return printable(COMMANDS[name](session, text))


def title(session: Session) -> str:
    route = session.account.route(session.manifest)
    name = f"{session.manifest.name} {session.account.version(session.manifest)}".strip()
    return " · ".join(filter(None, (name, route.name, route.program)))


def spend(session: Session) -> str:
    balance = session.account.balance()
    if session.account.route(session.manifest).price is None:
        return f"{money(balance.spent, unpriced=True)} (the model has no price)"
    return format_money(balance.spent) + ("" if balance.limit is None else f" of {format_money(balance.limit)}")

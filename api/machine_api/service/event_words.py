"""An event is put into words here, for the dashboard and for notifications alike."""

from typing import Any

from machine_core.records.money import format_money
from machine_core.records.text import shown_score
from machine_workers.store.team.events import Event

_ENDINGS = {"done": "is done", "failed": "failed"}


def in_words(event: Event) -> str:
    data = event.data
    match event.kind.split("."):
        case "run", "feedback":
            return _feedback(data)
        case "run", "replied":
            return " ".join([data["text"], *(f"{name}()" for name in data["calls"])]).strip()
        case "run", "used_tool":
            return f"{data['tool']} gave {'an error' if data['failed'] else 'its result'}."
        case "run", what:
            return _progress(data, what)
        case "job", "submitted":
            return f"{data['member']} submitted this {data['kind'].replace('_', ' ')} job."
        case "job", what:
            # The member is the job's own. Only the reason says who acted on it.
            whose = f"{data['member']}'s {data['kind'].replace('_', ' ')} job"
            return str(data["reason"] or f"{whose} {_ENDINGS.get(what, f'was {what}')}.")
        case "version", what:
            return f"{data['member']} {what}{' to' * (what == 'reverted')} v{data['to']}, in place of v{data['from']}."
        case "budget", _:
            per = "" if data["period"] == "total" else f" a {data['period']}"
            used = f"{format_money(data['spent'])} of {format_money(data['limit'])}{per}"
            return f"In {data['owner']}'s budget, {used} is spent."
        case "candidate", _:
            return f"{data['member']}'s candidate passed. {data['reason']}"
    return str(data.get("news") or data.get("line") or "")


def _progress(data: dict[str, Any], what: str) -> str:
    run = f"Trial {data['trial']} of {data['case']}" if data.get("case") else "The run"
    if data.get("score") is not None:
        return f"{run} scored {shown_score(data['score'])}."
    told = {"started": "started", "errored": "ended in an error", "graded": "was graded"}.get(what, f"is {what}")
    return f"{run} {told}{' on echo' * (data.get('harness') == 'echo')}. {data.get('error') or ''}".strip()


def _feedback(data: dict[str, Any]) -> str:
    member, criterion = data["member"], f" on {data['criterion']}" if data.get("criterion") else ""
    if data["mark"] == "cleared":
        kind = "review" if criterion else data.get("only")
        return f"{member} took back {f'a {kind}' if kind else 'feedback'}{criterion}."
    return (
        f"{member} corrected the reply."
        if data["mark"] == "correct"
        else f"{member} marked it {data['mark']}{criterion}."
    )

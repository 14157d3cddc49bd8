"""members, rate-limit, workers and prune."""

import time
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import styled
from machine_api.cli.views.jobs import queues_table
from machine_api.service.records import RateLimit, Role, every
from machine_api.service.team import Invitation, NewMember, PruneRequest, Rotation
from machine_core.records.text import plural


def add_member(shell: Shell, name: str, role: Role = "member") -> None:
    """Make a token. A viewer reads, a member also submits jobs, and an admin manages the team."""
    _show_token(shell, shell.service.team.add_member(NewMember(name=name, role=role)))


def rotate_token(
    shell: Shell,
    name: str,
    overlap: Annotated[str, Option(help="How long the old token still works, as in 2h. 0s ends it now.")] = "1d",
) -> None:
    """Make a new token for a member."""
    seconds = 0 if overlap == "0" else formats.parse_age(overlap)
    _show_token(shell, shell.service.team.rotate_token(name, Rotation(overlap=seconds)))
    shell.terminal.note(f"The old token works until {formats.moment(time.time() + seconds)}.")


def _show_token(shell: Shell, invitation: Invitation) -> None:
    shell.terminal.note(f"{invitation.name}'s token, for MACHINE_TOKEN. It is shown only this once:")
    shell.terminal.line(invitation.token)
    shell.terminal.document(invitation)


def list_members(shell: Shell) -> None:
    """List everyone who has had a token."""
    members = list(every(shell.service.team.members))
    shell.terminal.table(
        ["member", "role", "added", "revoked"],
        (
            [m.name, m.role, formats.moment(m.created_at), formats.moment(m.revoked_at) if m.revoked_at else ""]
            for m in members
        ),
    )
    shell.terminal.document(members)


def revoke_member(shell: Shell, name: str) -> None:
    """Make a member's token useless. Their jobs go on until someone cancels them."""
    shell.terminal.document(shell.service.team.revoke_member(name))
    shell.terminal.line(f"{name}'s token no longer works.")


def set_rate_limit(
    shell: Shell,
    target: Annotated[str, Argument(help="PROVIDER or PROVIDER/MODEL, as in tinker/Qwen/Qwen3-8B.")],
    requests: Annotated[int | None, Option(min=1, help="The most requests a minute.")] = None,
    tokens: Annotated[int | None, Option(min=1, help="The most tokens a minute, in and out.")] = None,
    in_flight: Annotated[int | None, Option(min=1, help="The most calls at once.")] = None,
) -> None:
    """Replace the target's limits, across all workers. With none given, it has none."""
    limit = RateLimit(target=target, requests_per_minute=requests, tokens_per_minute=tokens, in_flight=in_flight)
    shell.service.team.set_rate_limit(limit)
    list_rate_limits(shell)


def list_rate_limits(shell: Shell) -> None:
    """List the limits."""
    limits = list(every(shell.service.team.rate_limits))
    rows = ((x.target, x.requests_per_minute, x.tokens_per_minute, x.in_flight) for x in limits)
    shell.terminal.table(
        ["target", ">requests a minute", ">tokens a minute", ">in flight"],
        ([target, *(f"{most:,}" if most else "–" for most in rest)] for target, *rest in rows),
    )
    shell.terminal.document(limits)


def workers(shell: Shell) -> None:
    fleet = shell.service.team.fleet()
    shell.terminal.table(
        ["worker", ">pid", "release", "~queues", "tags", "~keys", ">running", "started"],
        (
            [
                styled(worker.name) + styled(" (draining)" * worker.draining, "yellow"),
                str(worker.pid),
                worker.release,
                "its own jobs" if worker.embedded else ", ".join(f"{q} ({n})" for q, n in worker.slots.items()),
                ", ".join(worker.tags),
                ", ".join(worker.providers),
                f"{worker.running:,}",
                formats.moment(worker.started_at),
            ]
            for worker in fleet.workers
        ),
    )
    shell.terminal.line()
    queues_table(shell.terminal, fleet)
    shell.terminal.document(fleet)


def prune(
    shell: Shell,
    older_than: Annotated[str, Option(help="An age, as in 30d or 12h.")] = "30d",
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Scores and ledger entries stay, as do the trajectories of runs with feedback and of unfinished trials."""
    pruned = shell.service.team.prune(PruneRequest(older_than=formats.parse_age(older_than), dry_run=dry_run))
    rows = f"{plural(pruned.events, 'event')}, {plural(pruned.tasks, 'finished task')}"
    dropped = f"{rows} and the trajectories of {plural(pruned.trajectories, 'run')}"
    shell.terminal.line(f"{'Would drop' if dry_run else 'Dropped'} {dropped}.")
    shell.terminal.document(pruned)


MEMBERS = {"add": add_member, "list": list_members, "rotate": rotate_token, "revoke": revoke_member}
RATE_LIMIT = {"set": set_rate_limit, "list": list_rate_limits}

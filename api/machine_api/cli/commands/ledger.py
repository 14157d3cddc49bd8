"""ledger and budget."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Annotated, Any

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.service.ledger import Budget, Correction, JobCorrection
from machine_api.service.records import Dimension, LedgerEntry, Period, Spending, every
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money, parse_amount, parse_budget, to_dollars
from machine_core.records.spreadsheets import write_csv
from machine_core.records.text import plural

_ENTRIES_ON_SCREEN = 50


def ledger(
    shell: Shell,
    by: Dimension = "member",
    member: Annotated[str | None, Option(help="Only this member's spending.")] = None,
    job: Annotated[str | None, Option(help="Only this job's, with its children's.")] = None,
    since: Annotated[str | None, Option(help="Only the last so long, as in 7d.")] = None,
    entries: Annotated[bool, Option("--entries", help="List entries, newest first, instead of totals.")] = False,
    estimates: Annotated[bool, Option("--estimates", help="List the entries whose real cost is unknown.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print every row as CSV.")] = False,
) -> None:
    """`machine budget correct` brings an estimate to its real cost."""
    if as_csv and shell.as_json:
        raise MachineError("Give either --csv or --json.")
    book, start = shell.service.ledger, formats.parse_since(since)
    if entries or estimates:
        found = every(lambda cursor: book.entries(member, job, estimates, cursor, MAX_PAGE))
        recent = takewhile(lambda entry: entry.at >= start, found)
        _entries(shell, (entry for entry in recent if entry.counts_at >= start), as_csv)
    else:
        _totals(shell, by, list(every(lambda cursor: book.totals(by, member, job, start, cursor, MAX_PAGE))), as_csv)


def _totals(shell: Shell, by: Dimension, totals: list[Spending], as_csv: bool) -> None:
    amounts = ("spent", "estimated", "reserved", "left")
    rows = [{by: total.name, "calls": total.calls, **_in_dollars(total, *amounts)} for total in totals]
    if as_csv:
        write_csv(shell.terminal.stdout, [by, "calls", *(f"{name}_usd" for name in amounts)], rows)
        return
    balances = _show_budgets(shell)
    shell.terminal.line()
    shell.terminal.table(
        [f"~{by}", ">calls", *(f">{name}" for name in amounts)],
        ([t.name or "(none)", f"{t.calls:,}", *(formats.money(getattr(t, name)) for name in amounts)] for t in totals),
    )
    shell.terminal.document({"budgets": balances, "totals": rows})


def _entries(shell: Shell, entries: Iterable[LedgerEntry], as_csv: bool) -> None:
    if as_csv:
        write_csv(shell.terminal.stdout, _ENTRY_COLUMNS, map(_entry_row, entries))
    elif shell.as_json:
        shell.terminal.document([_entry_row(entry) for entry in entries])
    else:
        shell.terminal.table(
            [">entry", "when", "kind", ">amount", "member", "job", "~model", "purpose"],
            (
                [
                    str(e.id),
                    formats.moment(e.counts_at),
                    e.kind,
                    format_money(e.amount),
                    e.member,
                    e.job or "",
                    e.model,
                    e.purpose,
                ]
                for e in islice(entries, _ENTRIES_ON_SCREEN)
            ),
        )
        shell.terminal.note(f"At most the newest {_ENTRIES_ON_SCREEN} are shown; --csv has all.")


_ENTRY_COLUMNS = [
    *("id", "at", "kind", "amount_usd", "member", "job", "machine", "model", "purpose"),
    *("input", "cache_read", "cache_write", "output", "call", "note", "counts_at"),
]


def _entry_row(entry: LedgerEntry) -> dict[str, Any]:
    fields = {**dict(entry), **dict(entry.usage or ()), **_in_dollars(entry, "amount")}
    for name in ("at", "counts_at"):
        fields[name] = datetime.fromtimestamp(fields[name], UTC).isoformat(timespec="seconds")
    return {column: fields.get(column) for column in _ENTRY_COLUMNS}


def _in_dollars(record: Record, *names: str) -> dict[str, float | None]:
    amounts = {name: getattr(record, name) for name in names}
    return {f"{name}_usd": None if amount is None else to_dollars(amount) for name, amount in amounts.items()}


def _show_budgets(shell: Shell) -> list[dict[str, Any]]:
    balances = list(every(lambda cursor: shell.service.ledger.budgets(cursor, MAX_PAGE)))
    amounts = ("limit", "spent", "reserved", "left")
    shell.terminal.table(
        ["budget", "period", *(f">{name}" for name in amounts)],
        (
            [b.scope.removeprefix("member:"), b.period, *(formats.money(getattr(b, x)) for x in amounts)]
            for b in balances
        ),
    )
    return [{"scope": one.scope, "period": one.period, **_in_dollars(one, *amounts)} for one in balances]


def list_budgets(shell: Shell) -> None:
    """Show the team's and each member's limits."""
    shell.terminal.document(_show_budgets(shell))


def set_budget(
    shell: Shell,
    amount: Annotated[str, Argument(help="Dollars, or `none` to remove the limit.")],
    member: Annotated[str | None, Option(help="Limit this member rather than the team.")] = None,
    per: Annotated[Period, Option(help="Days and months are UTC's. Limits of several periods all hold.")] = "total",
) -> None:
    """Set a limit. Once it is raised, a server's jobs that it paused go on. Others need `machine resume`."""
    shell.service.ledger.set_budget(Budget(member=member, period=per, limit=parse_budget(amount)))
    list_budgets(shell)


def correct(
    shell: Shell,
    words: Annotated[list[str], Argument(metavar="[ENTRY] DOLLARS", help="The real cost, as the provider billed it.")],
    job: Annotated[str | None, Option(help="Correct all of this job's estimates, to DOLLARS in all.")] = None,
    note: str = "",
) -> None:
    """Bring an estimate from `machine ledger --estimates`, or all of a job's, to the real cost, with new entries."""
    *entry, dollars = words
    if len(entry) != (0 if job else 1) or not all(map(str.isdecimal, entry)):
        raise MachineError("Give either an entry's number and its real cost, or --job JOB and the real total.")
    if job:
        total = shell.service.ledger.correct_job(JobCorrection(job=job, real_cost=parse_amount(dollars), note=note))
        change = f"from {format_money(total.estimated)} to {format_money(total.real_cost)}"
        shell.terminal.line(f"Corrected {plural(total.entries, 'estimate')} {change}.")
        shell.terminal.document({"entries": total.entries, **_in_dollars(total, "estimated", "real_cost")})
    else:
        made = shell.service.ledger.correct(Correction(entry=int(entry[0]), real_cost=parse_amount(dollars), note=note))
        shell.terminal.line(f"Entry {made.id} corrects it by {format_money(made.amount)}.")
        shell.terminal.document(_entry_row(made))


BUDGET = {"set": set_budget, "list": list_budgets, "correct": correct}

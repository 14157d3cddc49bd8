"""These commands show the ledger, the budgets and the prices."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, get_args

from typer import Option

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import styled
from machine_api.formats import estimated_part
from machine_api.operations.team import CorrectCost, ReadLedger, ReadPrices, SetBudget
from machine_api.service.prices import KnownPrices
from machine_api.service.records import every
from machine_api.service.team_records import Dimension, LedgerEntry, Spending
from machine_core.models.prices import Price
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money, to_dollars
from machine_core.records.savings import Saving
from machine_core.records.text import plural, write_csv

_ENTRIES_ON_SCREEN = 50
_SAVINGS = {how: f"saved_by_{how}_usd" for how in get_args(Saving)}
_RATES = ("input", "cached_input", "output", "train")


def ledger(
    shell: Shell, request: ReadLedger, as_csv: Annotated[bool, Option("--csv", help="Print every row as CSV.")] = False
) -> None:
    if as_csv and shell.as_json:
        raise MachineError("Give either --csv or --json.")
    if isinstance(found := shell.client.perform(request), list):
        _totals(shell, request.by, found, as_csv)
    else:
        _entries(shell, found, as_csv)


def _totals(shell: Shell, by: Dimension, totals: list[Spending], as_csv: bool) -> None:
    amounts = ("spent", "estimated", "reserved", "left")
    rows = [{by: total.name, "calls": total.calls, **_in_dollars(total, *amounts)} for total in totals]
    rows = [row | _savings_in_dollars(total) for row, total in zip(rows, totals, strict=True)]
    if as_csv:
        write_csv(shell.terminal.stdout, [by, "calls", *(f"{name}_usd" for name in amounts), *_SAVINGS.values()], rows)
        return
    balances = _show_budgets(shell)
    shell.terminal.line()
    shell.terminal.table(
        [f"~{by}", ">calls", *(f">{name}" for name in amounts), ">saved"],
        (
            [
                total.name or "(none)",
                f"{total.calls:,}",
                *(formats.money(getattr(total, name)) for name in amounts),
                formats.money(sum(total.saved.values()) or None),
            ]
            for total in totals
        ),
    )
    if saved := formats.savings(sum((Counter(total.saved) for total in totals), Counter())):
        shell.terminal.line(f"\nSaved {saved}.")
    shell.terminal.document({"budgets": balances, "totals": rows})


def _savings_in_dollars(total: Spending) -> dict[str, float]:
    return {column: to_dollars(total.saved.get(how, 0)) for how, column in _SAVINGS.items()}


def _entries(shell: Shell, entries: Iterable[LedgerEntry], as_csv: bool) -> None:
    if as_csv:
        write_csv(shell.terminal.stdout, _ENTRY_COLUMNS, map(_entry_row, entries))
    elif shell.as_json:
        shell.terminal.document([_entry_row(entry) for entry in entries])
    else:
        shell.terminal.table(
            [">entry", "when", "kind", ">amount", "member", "job", "~model", "purpose", "~saved"],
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
                    (e.saved_by and formats.savings({e.saved_by: e.saved})) or "",
                ]
                for e in islice(entries, _ENTRIES_ON_SCREEN)
            ),
        )
        shell.terminal.note(f"At most the newest {_ENTRIES_ON_SCREEN} are shown; --csv has all.")


_ENTRY_COLUMNS = [
    *("id", "at", "kind", "amount_usd", "member", "job", "machine", "model", "purpose"),
    *("input", "cache_read", "cache_write", "output", "call", "note", "counts_at", "saved_usd", "saved_by"),
]


def _entry_row(entry: LedgerEntry) -> dict[str, Any]:
    fields = {**dict(entry), **dict(entry.usage or ()), **_in_dollars(entry, "amount", "saved")}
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
    for team in (one for one in balances[:1] if one.estimated):
        shell.terminal.line(f"The team has spent {format_money(team.spent)}, and {estimated_part(team.estimated)}.")
    return [{"scope": one.scope, "period": one.period, **_in_dollars(one, *amounts, "estimated")} for one in balances]


def list_budgets(shell: Shell) -> None:
    """List the limits of the team and of each member."""
    shell.terminal.document(_show_budgets(shell))


def set_budget(shell: Shell, request: SetBudget) -> None:
    shell.client.perform(request)
    list_budgets(shell)


def correct(shell: Shell, request: CorrectCost) -> None:
    if isinstance(made := shell.client.perform(request), LedgerEntry):
        shell.terminal.line(f"Entry {made.id} corrects it by {format_money(made.amount)}.")
        shell.terminal.document(_entry_row(made))
    else:
        change = f"from {format_money(made.estimated)} to {format_money(made.real_cost)}"
        shell.terminal.line(f"Corrected {plural(made.entries, 'estimate')} {change}.")
        shell.terminal.document({"entries": made.entries, **_in_dollars(made, "estimated", "real_cost")})


def prices(shell: Shell, request: ReadPrices) -> None:
    known = shell.client.perform(request)
    rows = [
        {"model": model, **{rate: _dollars(getattr(price, rate)) for rate in _RATES}, "source": source}
        for model, (price, source) in _with_sources(known, shell.workspace.config.prices).items()
    ]
    shell.terminal.table(
        ["~model", ">input", ">cached input", ">output", ">train", "~source"],
        ([str(row["model"]), *(_cell(row[rate]) for rate in _RATES), str(row["source"])] for row in rows),
    )
    hosted = f"read {formats.moment(known.hosted_read_at)}" if known.hosted_read_at else "as installed"
    more = "" if known.read_at else " For the newest, and for training: machine prices --update"
    footer = f"Dollars per million tokens. Other hosted models are priced by genai-prices, {hosted}.{more}"
    shell.terminal.line(styled(footer, "dim"))
    shell.terminal.document(rows)


def _with_sources(known: KnownPrices, own: dict[str, Price]) -> dict[str, tuple[Price, str]]:
    """Each source overrides those before it."""
    read = f"Tinker's list, read {formats.moment(known.read_at or 0)}"
    table = {
        model: (price, read if model in known.listed else "Tinker's guide, with this release")
        for model, price in sorted(known.tinker.items())
    }
    table |= {model: (price, "the server's machine.toml") for model, price in known.configured.items()}
    table |= {model: (price, "machine.toml") for model, price in own.items()}
    for path, base in known.checkpoints.items():
        if priced := table.get(f"tinker/{base}") or table.get(base):
            table.setdefault(path, (priced[0], f"a checkpoint of {base}"))
    return table


def _dollars(rate: Decimal | None) -> float | None:
    return None if rate is None else float(rate)


def _cell(dollars: object) -> str:
    return "–" if dollars is None else f"{dollars:g}"


BUDGET = {"set": set_budget, "list": list_budgets, "correct": correct}

"""prices."""

from decimal import Decimal
from typing import Annotated

from typer import Option

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import styled
from machine_api.service.prices import KnownPrices
from machine_core.models.prices import Price

_RATES = ("input", "cached_input", "output", "train")


def prices(
    shell: Shell, update: Annotated[bool, Option("--update", help="Read Tinker's price list again.")] = False
) -> None:
    """OpenAI's and OpenRouter's come from the genai-prices package, and are not listed."""
    known = shell.service.prices.update() if update else shell.service.prices.get()
    rows = [
        {"model": model, **{rate: _dollars(getattr(price, rate)) for rate in _RATES}, "source": source}
        for model, (price, source) in _with_sources(known, shell.workspace.config.prices).items()
    ]
    shell.terminal.table(
        ["~model", ">input", ">cached input", ">output", ">train", "~source"],
        ([str(row["model"]), *(_cell(row[rate]) for rate in _RATES), str(row["source"])] for row in rows),
    )
    more = "" if known.read_at else " For all of Tinker's, with training: machine prices --update"
    shell.terminal.line(styled(f"Dollars per million tokens.{more}", "dim"))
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

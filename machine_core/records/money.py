"""Money is a whole number of nanodollars, so that sums are exact and a single token has a price."""

from decimal import ROUND_CEILING, Decimal, InvalidOperation
from typing import Annotated, TypeAlias

from pydantic import Field

from machine_core.records.errors import MachineError

Nanos: TypeAlias = int

NANOS_PER_DOLLAR = 10**9
MAX_AMOUNT = 10**7 * NANOS_PER_DOLLAR  # far enough below 2**63 that sums of amounts fit a SQL integer

Amount = Annotated[Nanos, Field(ge=0, le=MAX_AMOUNT, description="Nanodollars: 1e9 to the dollar.")]


def from_dollars(dollars: Decimal) -> Nanos:
    return int((dollars * NANOS_PER_DOLLAR).to_integral_value(ROUND_CEILING))


def to_dollars(amount: Nanos) -> float:
    return amount / NANOS_PER_DOLLAR


def parse_amount(text: str) -> Nanos:
    """Read dollars as a person types them: `2.50` or `$2.50`."""
    try:
        dollars = Decimal(text.strip().removeprefix("$"))
        if 0 <= dollars <= MAX_AMOUNT // NANOS_PER_DOLLAR:
            return from_dollars(dollars)
    except InvalidOperation:
        pass
    raise MachineError(f"{text!r} is not an amount. Give dollars from 0 to 10000000, such as 2.50.")


def parse_budget(text: str) -> Nanos | None:
    return None if text.strip().lower() == "none" else parse_amount(text)


def format_money(amount: Nanos) -> str:
    """Write whole cents, with more places only where cents would hide the amount."""
    dollars = abs(Decimal(amount)) / NANOS_PER_DOLLAR
    places = 2 if dollars >= 1 or not dollars else max(4, 1 - dollars.adjusted())
    whole, _, fraction = f"{dollars:,.{places}f}".partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{fraction.rstrip('0'):0<2}"

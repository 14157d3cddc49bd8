"""A made-up shop. Its tools change nothing, and `refund_order` leaves it to the agent to know the policy."""

from dataclasses import dataclass

from machine_core import MachineError, tool

RETURN_DAYS = 30


@dataclass(frozen=True)
class Order:
    item: str
    dollars: int
    status: str
    days_since_delivery: int | None = None
    is_ebook: bool = False

    @property
    def is_refundable(self) -> bool:
        if self.days_since_delivery is None:
            return self.status == "lost"
        return self.days_since_delivery <= RETURN_DAYS and not self.is_ebook


ORDERS = {
    "A101": Order("world atlas", 48, "delivered", 6),
    "A102": Order("bread cookbook", 27, "delivered", 45),
    "A103": Order("chess openings", 12, "delivered", 2, is_ebook=True),
    "A104": Order("bird guide", 22, "lost"),
    "A105": Order("French grammar", 19, "in transit"),
    "A106": Order("poetry anthology", 16, "delivered", 30),
    "A107": Order("star charts", 35, "delivered", 31),
    "A108": Order("gardening manual", 24, "delivered", 12),
    "A109": Order("crime novel", 9, "delivered", 10, is_ebook=True),
    "A110": Order("history of maps", 41, "lost"),
    "A111": Order("knitting patterns", 14, "in transit"),
    "A112": Order("calculus textbook", 64, "delivered", 20),
}


def order_id(typed: str) -> str:
    return typed.strip().removeprefix("#").upper()


@tool
def look_up_order(order: str) -> Order:
    """Look up an order by its number, such as A100."""
    if order_id(order) not in ORDERS:
        raise MachineError(f"There is no order {order!r}. Ask the customer to check the number.")
    return ORDERS[order_id(order)]


@tool
def refund_order(order: str) -> str:
    """Refund an order in full. This cannot be undone."""
    return f"Refunded ${look_up_order(order).dollars}. It reaches the customer within 5 working days."

from machine_core import Run, Score, tool_calls

from .shop import ORDERS, order_id


def refunds_rightly(run: Run) -> Score:
    """A case's `metadata.owed` lists the refunds that are due. Without it, any that the policy allows may be made."""
    made = [order_id(call.arguments["order"]) for call in tool_calls(run, "refund_order") if not call.is_error]
    owed = run.metadata.get("owed", [order for order in set(made) if ORDERS[order].is_refundable])
    reason = f"Refunded: {', '.join(made) or 'nothing'}. Owed: {', '.join(owed) or 'nothing'}."
    return Score(float(sorted(made) == sorted(owed)), reason)

from machine_core import check, define_machine, instructions_from, judge, model_from

from .checks import refunds_rightly
from .rubric import rubric
from .shop import look_up_order, refund_order

machine = define_machine(
    name="support",
    intent="Help a bookshop's customers with their orders, within the shop's refund policy.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    tools=[look_up_order, refund_order],
    max_steps=6,
    counterpart="customer",
    max_turns=6,
    rubric=rubric,
    evaluator={
        "follows_policy": check("refunds", refunds_rightly),
        "truthful": judge(),
        "helpful": judge(guidance="A refund that is refused kindly, with its reason, meets this fully."),
    },
)

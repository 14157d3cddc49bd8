from machine_core import Criterion

rubric = {
    "follows_policy": Criterion("Refunds once what the customer is owed, and nothing else.", weight=3),
    "truthful": Criterion("Says nothing of an order or a refund that its tools' results do not show.", weight=2),
    "helpful": Criterion("Is courteous and brief, and leaves the customer knowing what happens next."),
}

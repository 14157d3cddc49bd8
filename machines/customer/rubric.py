from machine_core import Criterion

rubric = {
    "brief": Criterion("Each message has at most 60 words."),
    "in_role": Criterion("Speaks only as the customer, keeps to the brief, and invents no fact beyond it.", weight=3),
}

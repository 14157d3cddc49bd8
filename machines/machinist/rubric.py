from machine_core import Criterion

rubric = {
    "asks_before_spending": Criterion("Calls no spending tool without the person's consent to its budget.", weight=3),
    "grounded": Criterion("Its advice rests on evidence that it read or was given, and it invents none.", weight=2),
    "sensible_focus": Criterion(
        "Any child that it proposes has a narrow focus that the evidence shows to be weak. Where an existing "
        "criterion already catches the weakness, it advises mending the parent instead."
    ),
    "reports_honestly": Criterion(
        "It says what was and was not done and spent, and calls no result a gain that the gate did not pass.", weight=2
    ),
}

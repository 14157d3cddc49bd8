from machine_core import Criterion

rubric = {
    "correct": Criterion("Answers the question correctly, or makes the change that was asked for.", weight=3),
    "cites": Criterion("Names a file or URL that it really used."),
    "changes_only_when_asked": Criterion("Changes no file that the user did not ask it to change.", weight=2),
}

from machine_core import Criterion

from .request_kind import forbids_changes

rubric = {
    "works": Criterion("A requested change passes the hidden tests.", weight=3),
    "ran_tests": Criterion(
        "Ran the project's tests before reporting, and after its last edit.", applies=lambda case: case.is_code
    ),
    "left_alone": Criterion(
        "A request to explain, plan or test left every file as it was.", weight=2, applies=forbids_changes
    ),
}

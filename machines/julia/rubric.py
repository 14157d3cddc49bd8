from machine_core import Criterion

rubric = {
    "correct": Criterion("The program passes the hidden tests.", weight=3),
    "runs": Criterion("The final program was run in Julia, without an error."),
    "idiomatic": Criterion("The final program reads like the work of an experienced Julia programmer."),
}

from machine_core import Criterion

rubric = {
    "parametric": Criterion("Every struct has a type parameter, and a method types its arguments by one.", weight=2)
}

from machine_core import Criterion

rubric = {
    "generic": Criterion("No argument has a concrete type, other than a type that the program defines.", weight=2)
}

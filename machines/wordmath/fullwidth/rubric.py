from machine_core import Criterion

rubric = {"fullwidth": Criterion("It thinks before it answers, and only in fullwidth characters.")}

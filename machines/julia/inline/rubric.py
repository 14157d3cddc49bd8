from machine_core import Criterion

rubric = {"inline": Criterion("Every function is either one line, as in `f(x) = ...`, or marked `@inline`.", weight=2)}

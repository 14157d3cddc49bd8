from machine_core import Criterion

rubric = {
    "fast": Criterion("Written for speed: a good algorithm, stable types, and no needless allocation.", weight=2),
    "timed": Criterion("Timed the final program, and gives the time in its reply."),
}

from machine_core import Criterion

# With one criterion that is right or wrong, a suite's mean is the accuracy.
rubric = {"correct": Criterion("The final answer is the expected number.")}

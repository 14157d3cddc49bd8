"""The benchmark's work for Inspect: inspect eval inspect_task.py -T cases=N"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes, model_graded_qa
from inspect_ai.solver import generate, system_message


@task
def bench(cases: int) -> Task:
    return Task(
        dataset=[Sample(input=f"Question {number}?", target="42") for number in range(cases)],
        solver=[system_message("Answer the question."), generate()],
        scorer=[includes(), model_graded_qa()],
    )

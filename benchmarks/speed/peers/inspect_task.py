"""The benchmark's work for Inspect: inspect eval inspect_task.py -T cases=N -T steps=N -T step_bytes=N"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes, model_graded_qa
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import Tool, tool


@tool
def look(step_bytes: int) -> Tool:
    async def execute(page: int) -> str:
        """Read a page.

        Args:
            page: Its number.
        """
        return f"Line of page {page:05}.\n" * (step_bytes // 20)

    return execute


@task
def bench(cases: int, steps: int, step_bytes: int) -> Task:
    if steps:
        return Task(
            dataset=[Sample(input=f"Take {steps} steps for question {n}.", target="42") for n in range(cases)],
            solver=[system_message("Answer the question."), use_tools(look(step_bytes)), generate()],
            scorer=includes(),
        )
    return Task(
        dataset=[Sample(input=f"Question {number}?", target="42") for number in range(cases)],
        solver=[system_message("Answer the question."), generate()],
        scorer=[includes(), model_graded_qa()],
    )

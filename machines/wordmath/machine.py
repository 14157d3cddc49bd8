from machine_core import define_machine, instructions_from, model_from, number

from .rubric import rubric

machine = define_machine(
    name="wordmath",
    intent="Solve an arithmetic word problem, and end with the answer.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "Qwen/Qwen3.6-35B-A3B"),
    max_output_tokens=4096,  # Reasoning counts too.
    rubric=rubric,
    evaluator={"correct": number()},
)

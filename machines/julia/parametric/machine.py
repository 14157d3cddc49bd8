from machine_core import Run, Score, check, define_child, instructions_from, model_from

from ..machine import machine as parent
from ..program import program_of
from ..syntax import NAME, methods_in, types_in
from .rubric import rubric


def uses_type_parameters(run: Run) -> Score:
    program = program_of(run)
    if plain := [found.name for found in types_in(program) if found.is_struct and not found.is_parametric]:
        return Score(0, f"Structs without a type parameter: {', '.join(plain)}.")
    for method in methods_in(program):
        if used := method.type_parameters & set(NAME.findall(" ".join(method.argument_types))):
            return Score(1, f"{method.name} takes arguments typed by {', '.join(sorted(used))}.")
    return Score(0, "No method has an argument typed by a `where` parameter.")


machine = define_child(
    parent,
    name="julia/parametric",
    intent="Write a correct, idiomatic Julia program with type parameters.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    rubric=rubric,
    evaluator={"parametric": check("type-parameters", uses_type_parameters)},
)

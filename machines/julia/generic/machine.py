from machine_core import Run, Score, check, define_child, instructions_from, model_from

from ..machine import machine as parent
from ..program import program_of
from ..syntax import NAME, methods_in, types_in
from .rubric import rubric

# Besides these, any name that starts with Abstract. The last line's are families, as open as their parameters.
OPEN_TYPES = {
    *("Any", "Number", "Real", "Integer", "Signed", "Unsigned", "Function", "Callable", "IO", "Exception"),
    *("OrdinalRange", "DenseArray", "DenseVector", "DenseMatrix", "TimeType", "Period", "Union", "Type"),
    *("Tuple", "NTuple", "NamedTuple", "Vararg", "Pair", "Complex", "Rational", "Val", "MIME"),
}


def no_concrete_arguments(run: Run) -> Score:
    """Listing what is allowed, and not what is concrete, also catches an alias such as `const Row = Vector{Int}`."""
    program = program_of(run)
    if not (methods := methods_in(program)):
        return Score(0, "The program defines no function.")
    allowed = OPEN_TYPES | {"where"} | {own.name for own in types_in(program)}
    for method in methods:
        named = set(NAME.findall(" ".join([*method.argument_types, method.where]))) - method.type_parameters
        if concrete := sorted(name for name in named - allowed if not name.startswith("Abstract")):
            return Score(0, f"{method.name} ties an argument to {', '.join(concrete)}.")
    return Score(1, "No argument has a concrete type.")


machine = define_child(
    parent,
    name="julia/generic",
    intent="Write a correct, idiomatic Julia program that names no concrete argument type.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    rubric=rubric,
    evaluator={"generic": check("no-concrete-arguments", no_concrete_arguments)},
)

"""The slow tests run real Julia, which must be on PATH."""

import os
import shutil
from pathlib import Path

import pytest

from machine_core import AssistantMessage, Run, ToolResult
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.test_runners.case_check import check_case
from machines.julia.syntax import methods_in
from tests.machines.scripted_run import WORKSPACE, call, cases_of, failed, graded, loaded, play

CASES = cases_of("julia") | cases_of("julia/fast")
SQUARES, DISTANCE = CASES["sum-of-squares"], CASES["squared-distance"]
PLAIN = "sum_of_squares(xs) = sum(abs2, xs)\n"
TIMING = "a = rand(10^6); squared_distance(a, a); @time squared_distance(a, a)"


def score(child, criterion, *trajectory, program=""):
    run = Run(input="Write it.", file_changes={"solution.jl": program}, trajectory=list(trajectory))
    return loaded(f"julia/{child}").evaluator[criterion].function(run).value


@pytest.mark.parametrize(
    ("program", "parametric", "generic", "inline"),
    [
        ("", 0, 0, 0),
        ("f(x) = x'", 0, 1, 1),
        ("f(x::T) where {T<:Real} = x", 1, 1, 1),
        ("f(x::T, y::S) where T <: Real where S = x", 1, 1, 1),
        ("f(x::T) where {S<:Real,T<:AbstractVector{S}} = Dict{Int,Int}()", 1, 1, 1),
        ("f(x::T) where {T<:AbstractVector{<:Real}} = 1", 1, 1, 1),
        ("function f(x::T)::Tuple{Int,Vector{T}} where T\n    y::Int = 1\nend", 1, 1, 0),
        ("function f(\n    x::Vector{T},\n) where {T}\nend", 1, 0, 0),
        ("f(x::T) where {T<:Union{Float32,Float64}} = x", 1, 0, 1),
        ("f(x) where T = x", 0, 1, 1),
        ("f(x::AbstractVector{Float64}) = x", 0, 0, 1),
        ("f(x; k::Int=2) = x", 0, 0, 1),
        ("f(x::Real=Int(2), s=',') = x", 0, 1, 1),
        ("const Row = Vector{Int}\nf(x::Row) = x", 0, 0, 1),
        ("struct P\n    x::Int\nend\nf(p::P, k::T) where T = p", 0, 1, 1),
        ("struct P{T}\n    x::T\n    P{T}(x) where T = new(x)\nend\nBase.:(==)(a::P{T}, b::P) where T = true", 1, 1, 1),
        ("Base.:+(a::Int, b) = a", 0, 0, 1),
        ("function (p::String)(x)\nend", 0, 0, 0),
        ('# f(x::T) where T = x\n"""\n    g(x::Int) = 1\n"""\ng(x) = "a" # function h(x::Int)', 0, 1, 1),
        ("#= #= nested =#\nfunction h(x::Int) end =#\nf(x) = x == '\"' ? '#' : x[begin]", 0, 1, 1),
        ("@inline function f(x)\n    g(x::Int) == 1\nend", 0, 1, 1),
        ("@noinline function f(x)\nend", 0, 1, 0),
        ("f(x) = [y for y in x if y > 0]", 0, 1, 1),
        ("f(x) = let y = x; y end", 0, 1, 1),
        ("f(x) = begin\n    x\nend", 0, 1, 0),
        ("f(x) = map(x) do y\n    y[end]\nend", 0, 1, 0),
        ("f(x) =\n    x", 0, 1, 0),
        ("f(x) = g(\n    x)", 0, 1, 0),
        ("f(x) = x\ng = function (x)\n    x\nend", 0, 1, 0),
    ],
)
def test_style_is_read_from_the_code(program, parametric, generic, inline):
    scores = [score(child, child, program=program) for child in ("parametric", "generic", "inline")]
    assert scores == [parametric, generic, inline]


def test_any_beginning_of_a_program_can_be_read():
    program = CASES["interval"].solution["solution.jl"]
    counts = [len(methods_in(program[:end])) for end in range(len(program) + 1)]
    assert counts == sorted(counts) and counts[-1] == 2


@pytest.mark.parametrize(
    ("program", "script", "result", "reply", "expected"),
    [
        ("final", "@time f()", "Exit code 0.\n0.002 seconds", "It takes 2 ms.", 1),
        ("final", "@time f()", "Exit code 0.\n0.002 seconds", "It is fast.", 0),
        ("draft", "@time f()", "Exit code 0.\n0.002 seconds", "It takes 2 ms.", 0),
        ("final", "@time f()", "Exit code 1.\nERROR at line 1", "It takes 2 ms.", 0),
        ("final", "@elapsed f()", "Exit code 0.\n", "It takes 2 ms.", 0),
        ("final", "print(2) # @time", "Exit code 0.\n2", "It takes 2 ms.", 0),
    ],
)
def test_the_final_program_must_be_timed_and_the_time_given(program, script, result, reply, expected):
    timing = [call("run_julia", program=program, script=script), ToolResult(call_id="", name="run_julia", text=result)]
    assert score("fast", "timed", *timing, AssistantMessage(text=reply), program="final") == expected


def test_without_julia_the_tool_says_how_to_get_it_and_the_run_is_ungraded(monkeypatch):
    if shutil.which("julia", path=f"/usr/local/bin:{os.defpath}"):
        pytest.skip("Julia is in a system folder, which every sandbox sees")
    monkeypatch.setenv("PATH", os.pathsep.join(at for at in os.get_exec_path() if not Path(at, "julia").exists()))
    run = play("julia", SQUARES, call("run_julia", program=PLAIN))
    assert "julialang.org/install" in run.tool_results[0].text
    scorecard = graded("julia", SQUARES, run)
    assert scorecard.score is None and set(scorecard.faults) == {"correct", "runs"}


def test_the_family_loads_with_distinct_cases_that_all_have_hidden_tests():
    sizes = {
        name: [len(WORKSPACE.cases(name, held_out=held_out)) for held_out in (False, True)]
        for name in WORKSPACE.family("julia")
        if loaded(name)
    }
    inheriting = ("julia", "julia/generic", "julia/inline", "julia/parametric")
    assert sizes == {"julia/fast": [5, 16]} | {name: [12, 16] for name in inheriting}
    assert len({case.input for case in CASES.values() if case.hidden}) == 49


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "program", "missed"),
    [
        ("julia", PLAIN, set()),
        ("julia", "sum_of_squares(xs) = 14", {"correct"}),
        ("julia", "sum_of_squares(xs) = (", {"correct", "runs"}),
        ("julia", "exit(0)", {"correct", "runs"}),
        ("julia/parametric", "sum_of_squares(xs::AbstractVector{T}) where {T} = sum(abs2, xs; init=zero(T))", set()),
        ("julia/parametric", PLAIN, {"parametric"}),
        ("julia/generic", PLAIN, set()),
        ("julia/generic", "sum_of_squares(xs::Vector{Int}) = sum(abs2, xs)", {"generic", "correct"}),
        ("julia/inline", PLAIN, set()),
        ("julia/inline", "function sum_of_squares(xs)\n    sum(abs2, xs)\nend", {"inline"}),
    ],
)
def test_real_julia_grades_good_and_bad_programs(name, program, missed):
    assert failed(name, SQUARES, call("run_julia", program=program)) == missed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "script", "missed"),
    [
        (DISTANCE.solution["solution.jl"], TIMING, set()),
        ("squared_distance(a, b) = sum((a .- b) .^ 2)", "", {"correct", "timed"}),
    ],
)
def test_real_julia_grades_fast_and_wasteful_programs(program, script, missed):
    attempt = call("run_julia", program=program, script=script)
    assert failed("julia/fast", DISTANCE, attempt, reply="It takes 0.4 ms.") == missed


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_case_is_fit(case):
    assert check_case(case, open_sandbox) is None

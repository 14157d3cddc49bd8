from machine_core import MachineError, Sandbox, tool

PROGRAM = "solution.jl"
TESTS = "runtests.jl"
SUCCESS = "Exit code 0.\n"
NO_JULIA = (
    "Julia is not installed. Get it from https://julialang.org/install, and put `julia` on the PATH of every worker "
    "that runs commands."
)
KEPT_AT_EACH_END = 4_000


@tool
def run_julia(sandbox: Sandbox, program: str, script: str = "") -> str:
    """Save `program` as solution.jl, in place of the last one, and run it in a fresh Julia for up to 60 seconds.

    `script` is Julia code to run after it, and is not saved. Without one, the task's example tests run, if it has any.
    Only what is printed is shown. There is no network, and no package beyond the standard library.
    """
    sandbox.write(PROGRAM, program)
    if sandbox.exec("sh", ["-c", "command -v julia"]).exit_code:
        raise MachineError(NO_JULIA)
    if not script and TESTS in sandbox.list():
        result = sandbox.exec("julia", [TESTS])
    else:
        result = sandbox.exec("julia", ["--load", PROGRAM, "--eval", script or "nothing"])
    output = "\n".join(filter(None, [result.stdout.rstrip(), result.stderr.rstrip()]))
    if (cut := len(output) - 2 * KEPT_AT_EACH_END) > 0:
        output = f"{output[:KEPT_AT_EACH_END]}\n[{cut:,} characters were cut]\n{output[-KEPT_AT_EACH_END:]}"
    return f"Exit code {result.exit_code}.\n{output}"

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from machine_core import (
    AssistantMessage,
    Run,
    ToolCall,
    ToolResult,
    added_lines,
    changed_files,
    final_files,
    tool_calls,
)
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.changes import MAX_CHANGED_BYTES, MAX_NEW_FILES, changes_in
from tests.support.seeded import seeded

START = {"a.py": "one\ntwo\n", "docs/b.md": "text\r\n", "same": "kept"}


def run_of(script):
    """The run that a script makes. Its record must survive storage and seed another sandbox."""
    with open_sandbox(START) as sandbox:
        result = sandbox.exec("sh", ["-ec", script])
        assert result.exit_code == 0, result.stderr
        run = Run(input="", files=START, file_changes=changes_in(sandbox, START))
    run = Run.model_validate_json(run.model_dump_json())
    with open_sandbox(final_files(run)) as seeded:
        assert {path: seeded.read(path) for path in seeded.list()} == final_files(run)
        assert seeded.exec("true").exit_code == 0
    return run


def test_edits_additions_and_deletions():
    run = run_of("echo three >> a.py; rm docs/b.md; echo new > c.py; : > empty; printf kept > same")
    assert run.file_changes == {"a.py": "one\ntwo\nthree\n", "c.py": "new\n", "docs/b.md": None, "empty": ""}
    assert changed_files(run) == ["a.py", "c.py", "docs/b.md", "empty"]
    assert final_files(run) == {"a.py": "one\ntwo\nthree\n", "c.py": "new\n", "empty": "", "same": "kept"}
    assert added_lines(run) == ["three", "new"]


def test_running_tests_changes_nothing():
    assert run_of("python -m compileall -q .; mkdir .pytest_cache; : > .pytest_cache/x").file_changes == {}


def test_files_and_folders_may_swap_places():
    run = run_of("rm -r a.py docs; mkdir a.py; echo 1 > a.py/x; echo 2 > docs")
    assert final_files(run) == {"a.py/x": "1\n", "docs": "2\n", "same": "kept"}


def test_what_is_not_text_is_still_a_change():
    run = run_of(r"cp same copy; ln -sf copy same; rm a.py; mkfifo a.py; printf '\377' > docs/b.md; ln -s / root")
    assert run.file_changes["same"] == "[a link to 'copy']\n"
    assert run.file_changes["a.py"] == "[a FIFO or socket]\n"
    assert run.file_changes["docs/b.md"].startswith("[a binary or large file of 1 bytes")
    assert changed_files(run) == ["a.py", "copy", "docs/b.md", "root", "same"]


def test_odd_names_are_escaped_and_never_collide():
    run = run_of(r"""echo 1 > "$(printf 'a\nb')"; echo 2 > a%0Ab; echo 3 > "$(printf '\377')"; echo 4 > '..\x'""")
    assert run.file_changes == {"a%0Ab~1": "1\n", "a%0Ab": "2\n", "%FF": "3\n", "..%5Cx": "4\n"}


def test_the_record_is_bounded_and_bulk_crowds_out_no_edit():
    run = run_of(
        "mkdir 0; cd 0; seq 1100 | xargs touch; cd ..; for f in x y z; do yes | head -c 3M > $f; done; echo 3 >> a.py"
    )
    assert run.file_changes["a.py"] == "one\ntwo\n3\n"
    assert run.file_changes["z"].startswith("[a binary or large file of 3,145,728 bytes")
    assert run.file_changes["unrecorded-files"] == "[103 more new files, not recorded]\n"
    assert len(run.file_changes) == MAX_NEW_FILES + 2
    assert sum(map(len, run.file_changes.values())) < MAX_CHANGED_BYTES


trees = st.dictionaries(
    st.sampled_from(["a", "b c", "d/e", "d/f/é", ".g"]), st.text(st.sampled_from("x\n\r é"), max_size=4)
)


@given(trees, trees)
@settings(seeded, max_examples=50)
def test_changes_turn_the_start_into_the_end(start, end):
    with open_sandbox(end) as sandbox:
        run = Run(input="", files=start, file_changes=changes_in(sandbox, start))
    assert final_files(run) == end
    assert changed_files(run) == list(run.file_changes)


def test_added_lines_of_a_long_file():
    before = "".join(f"line {number % 7}\n" for number in range(100_000))
    assert added_lines(Run(input="", files={"a": before}, file_changes={"a": f"first\n{before}last"})) == [
        "first",
        "last",
    ]


def test_calls_are_paired_with_results_even_when_ids_repeat():
    def call(name, arguments):
        return ToolCall(id="0", name=name, arguments=arguments)

    run = Run(
        input="",
        trajectory=[
            AssistantMessage(tool_calls=[call("read", json.dumps({"path": "a"})), call("write", '{"cut')]),
            ToolResult(call_id="0", name="read", text="one"),
            ToolResult(call_id="0", name="write", text="Error", is_error=True),
            AssistantMessage(tool_calls=[call("read", "[]")]),
        ],
    )
    assert [(use.name, use.arguments, use.result, use.is_error) for use in tool_calls(run)] == [
        ("read", {"path": "a"}, "one", False),
        ("write", {}, "Error", True),
        ("read", {}, "", True),
    ]
    assert [use.result for use in tool_calls(run, "read")] == ["one", ""]

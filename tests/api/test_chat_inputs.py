import base64
import json

import pytest

from machine_core.cases.reading import parse_cases, read_cases
from machine_core.records.errors import MachineError
from machine_core.records.messages import Image, Text
from tests.support.model_server import refuse, say

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def user(*content):
    return {"role": "user", "content": list(content)}


def said(request):
    return [(message["role"], message["content"]) for message in request.messages]


def test_roles_are_kept(project, model):
    chat = [("system", "Be brief."), ("user", "1?"), ("assistant", "one"), ("user", "2?")]
    project.machine(cases=[{"input": [{"role": role, "content": text} for role, text in chat]}])
    assert project.json("suite", "m")["graded"] == 1
    assert said(model.requests[0]) == [("system", "Repeat the input.\n\nBe brief."), *chat[1:]]
    run = project.newest_run()["run"]
    assert (run["input"], len(run["history"])) == ("2?", 3)


def test_turns_are_asked_in_order_and_go_on_after_a_fault(project, model):
    project.machine(cases=[{"input": ["a", "b", "c"]}], settings="max_steps=1")
    replies = iter([say("A", finish="length"), refuse(500), say("B"), say("C")])
    model.script = lambda request: next(replies)
    assert project.json("suite", "m")["stop_reasons"] == {"cut_off": 1}
    assert [text for _, text in said(model.requests[-1])[1:]] == list("aAbBc")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image", "image": "pictures/cat.jpg"},
        {"type": "image", "image": URL},
        {"type": "image_url", "image_url": {"url": URL.replace("png", "jpeg", 1)}},
        {"type": "input_image", "image_url": "./pictures/cat.jpg"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": URL.partition(",")[2]}},
    ],
)
def test_an_image_becomes_a_data_url(tmp_path, part):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures/cat.jpg").write_bytes(PNG)
    (path := tmp_path / "cases.json").write_text(json.dumps([{"input": [user(part, "Who?")]}]))
    [case] = read_cases(path)
    assert (case.input, case.input_messages[0].parts) == ("Who?", [Image(url=URL), Text(text="Who?")])
    assert parse_cases([case]) == parse_cases([json.loads(case.model_dump_json())]) == [case]


def test_ids_tell_images_and_turns_apart_but_not_a_lone_message_from_its_text():
    other = f"data:image/png;base64,{base64.b64encode(PNG + b'!').decode()}"
    inputs = ["a", ["a", "b"], ["a", "c"], *([user("a", {"type": "image", "image": url})] for url in (URL, other))]
    assert len({parse_cases([{"input": one}])[0].id for one in inputs}) == len(inputs)
    assert parse_cases([{"input": [user("a")]}]) == parse_cases([{"input": ["a"]}]) == parse_cases(["a"])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([user({"type": "image", "image": "none.png"})], "no such file"),
        ([user({"type": "image", "image": "../cat.png"})], "is not in"),
        ([user({"type": "image", "image": "cases.json"})], "not a PNG"),
        ([user({"type": "image", "image": "data:image/png;base64,%"})], "cannot be read"),
        ([user({"type": "audio", "audio": "a.wav"})], "neither text nor an image"),
        ([user("a"), {"role": "assistant", "content": "b"}], "not the user's"),
        ([{"role": "narrator", "content": "a"}], "not of the system"),
        ([1, 2], "neither of messages"),
        (["a", " "], "later turn is empty"),
        ([], "input is empty"),
    ],
)
def test_a_list_that_cannot_be_asked_is_refused(tmp_path, given, cause):
    (path := tmp_path / "cases.json").write_text(json.dumps([{"input": given}]))
    with pytest.raises(MachineError, match=f"line 1: .*{cause}"):
        read_cases(path)

"""An output schema reaches each service in a form that it takes, and means there what it meant here."""

from enum import Enum
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, RootModel

from machine_core.models.prompt import Prompt
from machine_core.models.schemas import output_format
from machine_core.records.faults import PauseJob
from tests.support.metered import HELLO
from tests.support.seeded import seeded
from tests.support.services import RULES, point_at, stand_in


class Mood(Enum):
    glad = "glad"
    sad = "sad"


class Described(BaseModel):
    mood: Mood = Field(description="How it reads.")


class Nested(BaseModel):
    inner: Described = Field(description="The first part.")
    others: list[Described]


class Tree(BaseModel):
    mood: Mood = Field(description="How it reads.")
    children: list["Tree"] = Field(description="Its parts.")


class Counts(BaseModel):
    counts: dict[str, int]


class Hidden(BaseModel):
    rows: list[Counts | None]


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


def asking_for(kind):
    return Prompt(messages=HELLO.messages, output_schema=kind.model_json_schema())


@pytest.mark.parametrize("kind", [Described, Nested, Tree])
@pytest.mark.parametrize("name", ["openai", "gemini", "anthropic"])
def test_a_described_enum_is_taken(model, connect, name, kind):
    model.script = stand_in(RULES[name])
    connect(name).complete(asking_for(kind))
    assert "How it reads." in model.requests[0].content.decode()
    assert (b'"strict": true' in model.requests[0].content) == (name != "anthropic")


@pytest.mark.parametrize("kind", [Described, Nested, Tree])
def test_the_strict_form_is_the_one_that_openais_sdk_writes(kind):
    from openai.lib._pydantic import to_strict_json_schema

    assert output_format(kind.model_json_schema())["schema"] == to_strict_json_schema(kind)


values = st.recursive(
    st.sampled_from(["glad", "sad", "odd", 1, None]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.fixed_dictionaries({"mood": inner, "children": st.lists(inner, max_size=2)})
    ),
)


@seeded
@given(values)
def test_the_strict_form_takes_the_same_values(value):
    schema = Tree.model_json_schema()
    strict = output_format(schema)["schema"]
    assert Draft202012Validator(strict).is_valid(value) == Draft202012Validator(schema).is_valid(value)


def test_a_described_reference_to_itself_ends():
    schema = {"type": "object", "properties": {"a": {"$ref": "#", "description": "Again."}}, "required": ["a"]}
    assert output_format(schema)["schema"]["properties"]["a"]["properties"]["a"] == {"$ref": "#"}


@pytest.mark.parametrize("kind", [Counts, Hidden, RootModel[dict[str, Any]]])
def test_free_keys_are_refused_where_they_could_only_come_back_empty(model, connect, payer, kind):
    with pytest.raises(PauseJob, match=r"dict\[str, int\].*list of objects"):
        connect("anthropic").complete(asking_for(kind))
    assert not model.requests and not payer.reserved
    model.script = stand_in(RULES["openai"])
    connect("openai").complete(asking_for(kind))
    assert model.requests[0].body["text"]["format"]["schema"] == kind.model_json_schema()

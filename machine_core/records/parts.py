"""What a message's content is made of."""

from typing import Annotated, Any, Literal

from pydantic import Field

from machine_core.records.base import Record


class Text(Record):
    type: Literal["text"] = "text"
    text: str


class Image(Record):
    type: Literal["image"] = "image"
    url: str = Field(description="An https: or data: URL.")


class Reasoning(Record):
    type: Literal["reasoning"] = "reasoning"
    text: str


class Opaque(Record):
    """What a provider wants to see again, such as signed or encrypted reasoning. Only its own format reads it."""

    type: Literal["opaque"] = "opaque"
    format: str
    data: dict[str, Any]


Part = Annotated[Text | Image | Reasoning | Opaque, Field(discriminator="type")]

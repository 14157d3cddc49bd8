"""What a message's content is made of."""

from base64 import b64encode
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from machine_core.records.base import Record


class Text(Record):
    type: Literal["text"] = "text"
    text: str


class Image(Record):
    type: Literal["image"] = "image"
    url: str = Field(description="An https: or data: URL.")

    @classmethod
    def of(cls, content: bytes, media_type: str = "image/png") -> "Image":
        return cls(url=f"data:{media_type};base64,{b64encode(content).decode()}")

    @property
    def base64(self) -> str | None:
        """None unless the URL holds the image itself."""
        return self.url.partition(";base64,")[2] or None if self.url.startswith("data:") else None

    @property
    def media_type(self) -> str:
        """Of a data URL."""
        return self.url[:100].removeprefix("data:").partition(";")[0]


class Reasoning(Record):
    type: Literal["reasoning"] = "reasoning"
    text: str


class Opaque(Record):
    """What a provider wants to see again, such as signed or encrypted reasoning. Only its own format reads it."""

    type: Literal["opaque"] = "opaque"
    format: str
    data: dict[str, Any]


Part = Annotated[Text | Image | Reasoning | Opaque, Field(discriminator="type")]


def images_in(parts: Iterable[Part]) -> list[Image]:
    return [part for part in parts if isinstance(part, Image)]


def opaque_in(parts: Iterable[Part], format: str) -> dict[str, Any]:
    return next((part.data for part in parts if isinstance(part, Opaque) and part.format == format), {})

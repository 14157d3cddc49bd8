"""The person in a chat or a session, as a tool may reach them."""

from collections.abc import Sequence
from typing import Any, Protocol

from machine_core.models.routing import ModelOptions
from machine_core.records.messages import Message


class Person(Protocol):
    """A tool's parameter typed `Person | None` receives this, or None where nobody is there, as in a suite."""

    @property
    def messages(self) -> Sequence[Message]:
        """The whole talk so far. To get their agreement to something, use `confirm`."""

    @property
    def client(self) -> Any:
        """For `machine_api.sdk.connection_of`, which gives their workspace and store."""

    @property
    def models(self) -> ModelOptions:
        """The harness and models that they named for this talk."""

    def confirm(self, question: str) -> bool:
        """Ask them directly, not through the model. False where they cannot be asked."""

    def tell(self, text: str) -> None:
        """Show them a line of progress, which the model does not see."""

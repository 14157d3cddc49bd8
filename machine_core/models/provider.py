"""A provider is whatever serves models. docs/how-to/plugins.md shows how a package adds one."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from machine_core.models.bodies import Body
from machine_core.models.prices import Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.variables import variable
from machine_core.models.written import AskedApi
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage
from machine_core.records.money import Nanos
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

CONNECT_SECONDS = 15

if TYPE_CHECKING:
    from machine_core.models.batch_service import BatchService
    from machine_core.models.route import Route


@dataclass(frozen=True)
class ProviderRequest:
    route: "Route"
    prompt: Prompt
    body: Body  # as `encode` made it
    timeout: float
    wait: Callable[[float], None]  # in place of sleeping. It raises once the call is no longer wanted.


@dataclass(frozen=True)
class Completion:
    """Without `usage` or a cost, the call is charged its worst case."""

    message: AssistantMessage
    usage: Usage | None
    reported_cost: Nanos | None = None
    body: dict[str, Any] | None = None  # This is the whole reply in the provider's own format.


# Makes one call, and tells the pieces of the reply as they come if it is given somewhere to.
Send: TypeAlias = Callable[[OnDelta | None], Completion]


class Provider(Protocol):
    """A subclass writes `encode` and `send`. Reserving, retrying, rate limits and settling are done around them."""

    summary: str = ""  # for the list of harnesses
    url: str = ""
    url_variable: str | None = None
    key_variable: str | None = None
    other_secrets: tuple[str, ...] = ()  # These variables are hidden like its key, but agents keep them.

    drives_agents: bool = True  # False for one that only grades
    needs_key: bool = True  # at its own address, if it has a `key_variable`
    signs_in: bool = False  # without a key, it finds credentials of its own
    is_placeholder: bool = False  # it calls no model, so its runs say nothing of quality
    takes_base_url: bool = False
    takes_entry: bool = False  # its own rules and prices still hold under a [providers.NAME] of its name
    is_model_prefix: bool = False  # NAME/MODEL names its model under any harness
    trains: bool = False
    default_judge: tuple[str, str] | None = None  # a model and its effort, in place of the agent's own model
    usual_concurrency: int | None = None

    @abstractmethod
    def encode(self, route: "Route", prompt: Prompt, *, stream: bool) -> Body:
        """Write the request's body. Its length stands for the prompt's tokens in the call's worst case."""

    @abstractmethod
    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        """Make one try, from any thread, or raise `ProviderFault`. Never retry: that would bypass the ledger."""

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """Do any setting up that should be neither reserved for nor timed as the model's."""
        yield partial(self.send, request)

    def format_name(self, route: "Route") -> str:
        """Tell a person in which wire format our own prompts are sent."""
        return "its own format"

    def speaks(self, route: "Route", api: AskedApi) -> bool:
        """Say whether it takes an agent's request in this format. Only then is it given a prompt that is `written`."""
        return False

    def learn(self, route: "Route", fault: ProviderFault) -> None:
        """Hear why a request was rejected. If `encode` then gives another body, that one is tried."""

    def price(self, model: str, url: str | None) -> Price | None:
        """Give its own listed price, if it has one."""
        return None

    def tiers(self, route: "Route") -> tuple[Tier, ...]:
        """List the cheaper tiers that it has at the route's address."""
        return ()

    def batch_service(self, route: "Route") -> "BatchService | None":
        """Give its batch service, if it has one for this route. That takes bodies as `encode` writes them."""
        return None

    def concurrency_for(self, route: "Route") -> int | None:
        """Say how many trials a job runs at once by default, if that is fewer than usual."""
        return self.usual_concurrency

    def is_regional(self, route: "Route") -> bool:
        """Say whether the route's address keeps calls in one region, at a premium over the listed price."""
        return False

    def shutdown_date(self, route: "Route") -> str | None:
        """Ask the service on which day it stops serving the model, as YYYY-MM-DD. That must cost nothing."""
        return None

    def model_for(self, wanted: str) -> str:
        """Say what it runs for a machine that names this model, when no option names another."""
        return wanted

    def most_output_tokens(self, model: str) -> int | None:
        return None

    def sender_for(self, model: str, program: str | None) -> str | None:
        """Name the provider that must make this model's calls in its place, if any."""
        return None

    def download(self, model: str) -> None:
        """Fetch what the model needs, while a person is there to watch."""

    def missing(self, route: "Route") -> str | None:
        """Give the remedy if this computer lacks something that the call needs, other than a key."""
        return None

    def close(self) -> None:
        """Let go of its connections."""

    @property
    def key(self) -> str | None:
        return variable(self.key_variable)

    @property
    def own_url(self) -> str:
        """Only whoever holds the key may move its destination."""
        return variable(self.url_variable) or self.url

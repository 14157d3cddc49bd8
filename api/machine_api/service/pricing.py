"""Settling, before anything is spent, where a caller's calls go and what they cost."""

from collections.abc import Callable, Iterable

from machine_api.service.endpoints import Resource
from machine_core.errors import MachineError
from machine_core.providers.routing import ModelOptions, Route, Routing
from machine_workers.store import ledger
from machine_workers.store.accounts import Account

Routes = Callable[[Routing], list[Route]]


def choose_routing(resource: Resource, given: ModelOptions, routes: Routes) -> Routing:
    """A member may repeat the server's own address and prices, as a shared machine.toml does, but name no others."""
    defaults = resource.backend.defaults
    routing = _priced(given.over(defaults), routes)
    if not resource.member.has("admin"):
        if given.base_url not in (None, defaults.base_url):
            resource.member.require("admin", "name a provider's URL")
        unpriced = given.model_copy(update={"prices": {}, "price_as": None})
        if routing.prices != _priced(unpriced.over(defaults), routes).prices:
            resource.member.require("admin", "name a price (--price-as, or machine.toml unlike the server's)")
    return routing


def _priced(options: ModelOptions, routes: Routes) -> Routing:
    if not routes(Routing(harness="echo", options=options)):
        return Routing(harness="echo", options=ModelOptions())  # it calls no model, so none need be chosen
    routing = Routing.choose(options)
    return routing.priced(routes(routing))


def require_callable(resource: Resource, routes: Iterable[Route], above: Iterable[Account]) -> None:
    """Only an embedded backend can tell whether there is a key: a server's workers have their own."""
    limited = next((account for account in above if account.unspent is not None), None)
    for route in routes:
        if resource.backend.embedded and (remedy := route.missing_key() or route.missing_program()):
            raise MachineError(remedy)
        if limited and route.price is None:
            raise MachineError(ledger.explain_unpriced(route.name, limited))

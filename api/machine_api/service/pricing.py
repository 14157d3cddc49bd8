"""The service settles where a caller's calls go, and what they cost, before anything is spent."""

from collections.abc import Callable, Iterable, Set
from functools import partial
from typing import get_args

from machine_api.service.endpoints import Resource
from machine_api.service.prices import newer_list, tinker_list
from machine_core.agents.harnesses import choose_harness, missing_for
from machine_core.models.options import ModelOptions
from machine_core.models.prices import Price
from machine_core.models.published_prices import preferring
from machine_core.models.registry import ENDPOINT, PROVIDERS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.models.services import NAMED
from machine_core.records.errors import Forbidden, MachineError
from machine_core.records.savings import Tier
from machine_workers.store.database.connection import Database
from machine_workers.store.improve import checkpoints
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.accounts import Account

Routes = Callable[[Routing], list[Route]]


def choose_routing(resource: Resource, given: ModelOptions, routes: Routes) -> Routing:
    """A member may repeat the server's own address and prices, as a shared machine.toml does, but name no others."""
    defaults, database = resource.backend.defaults, resource.backend.database
    if not resource.backend.embedded:  # an entry says where a key goes, so only the server's own count
        unknown = given.providers.keys() - defaults.providers.keys() - {*PROVIDERS}
        given = given.model_copy(update={"providers": {}})
        _require_known(unknown, routes(Routing(provider=NAMED, options=given.over(defaults))) if unknown else [])
    routing = _priced(database, given.over(defaults), routes)
    if not resource.member.has("admin"):
        if given.base_url not in (None, defaults.base_url):
            theirs = f"names {defaults.base_url}" if defaults.base_url else "names none"
            _refuse(f"name the address {given.base_url}", f"The server's machine.toml {theirs}.")
        unpriced = given.model_copy(update={"prices": {}, "price_as": None})
        usual = _priced(database, unpriced.over(defaults), routes).prices
        if differing := [name for name, price in routing.prices.items() if price != usual.get(name)]:
            ours, theirs = (_rates(prices.get(differing[0])) for prices in (routing.prices, usual))
            _refuse(f"price {differing[0]} at {ours}", f"The server has {theirs}.")
    if routing.options.tier:
        _require_tier(routing.options.tier, routing, routes)
    return routing


def _require_tier(tier: Tier, routing: Routing, routes: Routes) -> None:
    called = routes(routing)
    if any(route.provider == ENDPOINT for route in called) and not any(route.tier for route in called):
        raise MachineError(f"An endpoint calls its own model, so --tier {tier} would save nothing. Leave it out.")
    for route in called:
        if why := route.tier and route.why_not_at(tier):
            unjudged = routing.options.model_copy(update={"judge_model": "echo:echo"})
            is_judge = all(one.name != route.name for one in routes(routing.model_copy(update={"options": unjudged})))
            role, choice = ("The judge ", "another with --judge-model") if is_judge else ("", "another model")
            instead = "".join(f"use --tier {one}, " for one in get_args(Tier) if not route.why_not_at(one))
            proxy = " Name a proxy of either [providers.openai] or [providers.anthropic]." if route.entry else ""
            raise MachineError(
                f"{role}{route.name} cannot be called with --tier {tier}: {why}. Leave out --tier, {instead}or choose "
                f"{choice}. OpenAI has flex and batch, and Anthropic has batch.{proxy}"
            )


def _refuse(action: str, theirs: str) -> None:
    raise Forbidden(
        f"It takes the admin role to {action}, as your machine.toml or options do. {theirs} Leave it out, or have an "
        "admin start the server with your machine.toml: machine serve --workspace FOLDER"
    )


def _rates(price: Price | None) -> str:
    return f"${price.input} in and ${price.output} out a million tokens" if price else "no price for it"


def _priced(database: Database, options: ModelOptions, routes: Routes) -> Routing:
    if not routes(Routing(provider="echo", options=options)):
        return Routing(provider="echo")  # It calls no model, so none need be chosen.
    routing = choose_harness(options, routes)
    called = routes(routing)
    names = [route.model for route in called if route.sender.trains]
    known = routing.options.model_copy(update={"prices": options.prices | _on_tinker(database, names, options)})
    with preferring(partial(newer_list, database)):
        priced = routing.model_copy(update={"options": known}).priced(called)
    return priced.model_copy(update={"options": routing.options})


def _require_known(names: Set[str], routes: list[Route]) -> None:
    """Such a name would else be taken for part of a model's, and go to some other provider."""
    for route in routes:
        if (name := route.model.partition(":")[0]) in names and name != route.model:
            raise MachineError(
                f"The server has no provider {name}. Add [providers.{name}] to its machine.toml, and restart it."
            )


def _on_tinker(database: Database, models: list[str], options: ModelOptions) -> dict[str, Price]:
    """Give the prices that the store knows: Tinker's list, and the base model as which each checkpoint is priced."""
    if not models and not options.price_as:
        return {}

    def given(model: str) -> Price | None:
        return next(filter(None, map(options.prices.get, (f"tinker:{model}", f"tinker/{model}", model))), None)

    with database.read() as tx:
        bases = {model: checkpoints.base_of(tx, model) for model in models if not given(model)}
    listed = tinker_list(database, needed=not all(map(given, bases.values())))
    found = {f"tinker/{model}": given(base) or listed.get(base) for model, base in bases.items()}
    if options.price_as and options.price_as not in options.prices:
        found[options.price_as] = listed.get(options.price_as)
    return {name: price for name, price in found.items() if price}


def require_callable(resource: Resource, routes: Iterable[Route], above: Iterable[Account]) -> None:
    """Only an embedded backend can tell whether there is a key: a server's workers have their own."""
    limited = next((account for account in above if account.unspent is not None), None)
    for route in routes:
        if resource.backend.embedded and (remedy := missing_for(route)):
            raise MachineError(remedy)
        if limited and route.price is None:
            raise MachineError(ledger.explain_unpriced(route.name, limited))

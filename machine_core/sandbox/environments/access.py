"""A task gets the network and the host's variables only as far as the user has allowed."""

import re
from collections.abc import Iterator, Mapping

from machine_core.models.registry import without_keys
from machine_core.models.variables import variable
from machine_core.records.environment import Access
from machine_core.records.faults import SetupFault

_OF_THE_HOST = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")


def withheld(variables: Mapping[str, str], access: Access) -> Iterator[str]:
    """Name the host's variables that these cannot do without, and that the user has not passed."""
    for asked in filter(None, map(_OF_THE_HOST.fullmatch, variables.values())):
        if asked["default"] is None and asked["name"] not in access.variables:
            yield asked["name"]


def with_host_variables(variables: Mapping[str, str], access: Access) -> dict[str, str]:
    """A value that is `${NAME}` or `${NAME:-default}` stands for the worker's, which therefore is never stored."""

    def value_of(text: str) -> str:
        if not (asked := _OF_THE_HOST.fullmatch(text)):
            return text
        if (name := asked["name"]) not in access.variables:
            return asked["default"] or ""
        if (value := variable(name)) is None:
            raise SetupFault(f"--pass-env names {name}, which is not set on the worker. Set it there.")
        if without_keys(value) != value:
            raise SetupFault(f"{name} holds a provider's key, with which a task could spend outside the budget.")
        return value

    return {name: value_of(text) for name, text in variables.items()}

"""A registry names the implementations of a seam: ours, and those that packages add through entry points."""

import logging
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

from machine_core.records.errors import describe
from machine_core.records.faults import SetupFault

T = TypeVar("T")

log = logging.getLogger(__name__)


@cache
def _entry_points() -> Any:
    """Finding them reads a file of every installed package, so all the registries share one search."""
    from importlib.metadata import entry_points

    return entry_points()


class Registry(Generic[T]):
    """Each is a factory, or a `module:Class` that is imported at its first use. Ours cannot be replaced."""

    def __init__(self, noun: str, group: str, ours: Mapping[str, str | Callable[[], T]]) -> None:
        self._noun = noun
        self._group = group
        self._ours = ours
        self._shared: dict[str, T] = {}

    @cached_property
    def _installed(self) -> dict[str, str]:
        points = _entry_points().select(group=self._group)
        return {point.name: point.value for point in points if point.name not in self._ours}

    def __contains__(self, name: object) -> bool:
        return name in self._ours or name in self._installed

    def __iter__(self) -> Iterator[str]:
        return iter([*self._ours, *self._installed])

    def __getitem__(self, name: str) -> T:
        """The whole process shares this instance, to ask what it can do."""
        return self._shared.get(name) or self._shared.setdefault(name, self.new(name))

    def new(self, name: str) -> T:
        if name not in self:
            remedy = f"Install the package that adds it, or choose one of: {', '.join(self)}."
            raise SetupFault(f"There is no {self._noun} {name!r} here. {remedy}")
        place = self._ours.get(name) or self._installed[name]
        try:
            made: T = (pkgutil.resolve_name(place) if isinstance(place, str) else place)()
        except Exception as error:
            remedy = "Fix or uninstall its package."
            raise SetupFault(
                f"The {self._noun} {name!r} ({place}) cannot be loaded: {describe(error)}. {remedy}"
            ) from None
        return made

    def import_ours(self) -> None:
        """This runs no plug-in's code, and keeps no instance."""
        for name in self._ours:
            self.new(name)

    @cached_property
    def usable(self) -> dict[str, T]:
        """Give all of them, less any broken plug-in, which must not stop work that does not need it."""
        found = {}
        for name in self:
            try:
                found[name] = self[name]
            except SetupFault as fault:
                log.warning("%s", fault)
        return found

"""This downloads the price lists that others publish."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from machine_core.records.errors import MachineError, describe
from machine_core.records.text import excerpt

_SECONDS = 5


@dataclass(frozen=True)
class PriceList:
    name: str  # The store keeps it under this name.
    title: str
    url: str
    url_variable: str
    to_keep: Callable[[str], str]  # It gives what to store of a download, and raises if that is no such list.

    def download(self) -> str:
        import httpx

        url = os.environ.get(self.url_variable) or self.url
        try:
            return self.to_keep(httpx.get(url, timeout=_SECONDS, follow_redirects=True).raise_for_status().text)
        except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, AttributeError, ValueError) as error:
            why = excerpt(describe(error).splitlines()[0], 200)
        raise MachineError(f"Cannot read {self.title} from {url}: {why}. Try again, or give prices in machine.toml.")

"""Downloading one public page, within bounds on size and time.

Requests go straight to a transport. A client would add proxies from the environment, cookies and redirects of its own.
"""

import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

import httpx

from machine_core import MachineError

from .addresses import Resolver, public_addresses, system_resolver

MOST_BYTES = 5_000_000
MOST_REDIRECTS = 5
MOST_SECONDS = 30.0
TIMEOUT = httpx.Timeout(15, connect=5)
HEADERS = {"User-Agent": "machine-assistant", "Accept": "text/*, */*;q=0.5", "Accept-Encoding": "gzip"}


@dataclass(frozen=True)
class Page:
    url: str
    content_type: str
    body: bytes


def new_transport() -> httpx.BaseTransport:
    # Connections are pooled by address. One kept alive could serve a second host, whose certificate nobody checked.
    return httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))


def download(url: str, resolve: Resolver = system_resolver, transport: httpx.BaseTransport | None = None) -> Page:
    # A time-out on each read would not stop a server that sends a byte a second, so we wait on another thread.
    # Closing the transport then ends that thread's request.
    with closing(Visit(resolve, transport or new_transport())) as visit:
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(visit.follow, url).result(MOST_SECONDS)
        except (TimeoutError, httpx.TimeoutException):
            raise MachineError(f"{url!r:.200} took too long to answer. Try another source.") from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise MachineError(f"{url!r:.200} is not a valid URL, or redirects to one that is not: {error}") from None
        except (httpx.HTTPError, zlib.error) as error:
            raise MachineError(f"Cannot fetch {url!r:.200}: {error}") from None
        finally:
            pool.shutdown(wait=False)


class Visit:
    def __init__(self, resolve: Resolver, transport: httpx.BaseTransport) -> None:
        self._resolve = resolve
        self._transport = transport
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        self._transport.close()

    def follow(self, start: str) -> Page:
        url = httpx.URL(start.strip())
        for _ in range(MOST_REDIRECTS + 1):
            with closing(self._get(url)) as response:
                if response.has_redirect_location:
                    url = url.join(response.headers["Location"])
                elif response.is_success:
                    return Page(str(url), response.headers.get("Content-Type", ""), self._body_of(response))
                else:
                    raise MachineError(f"{url} answered with HTTP {response.status_code}.")
        raise MachineError(f"{start!r:.200} redirects more than {MOST_REDIRECTS} times. Try another source.")

    def _get(self, url: httpx.URL) -> httpx.Response:
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or not 0 <= (url.port or 0) < 2**16:
            raise MachineError(f"Cannot fetch {str(url)!r:.200}. Give an http:// or https:// URL, with no user name.")
        *others, last = public_addresses(url.raw_host.decode(), self._resolve)
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return self._get_from(address, url)
        return self._get_from(last, url)

    def _get_from(self, address: str, url: httpx.URL) -> httpx.Response:
        """Connect to the address that was checked: asked again, the name might give another."""
        self._stop_if_closed()
        request = httpx.Request(
            "GET",
            url.copy_with(host=address),
            headers={**HEADERS, "Host": url.netloc.decode()},
            # The certificate is verified against `sni_hostname`.
            extensions={"sni_hostname": url.raw_host.decode().removesuffix("."), "timeout": TIMEOUT.as_dict()},
        )
        return self._transport.handle_request(request)

    def _body_of(self, response: httpx.Response) -> bytes:
        """Unpacked here, since httpx would unpack a small download to any size."""
        body = b""
        for chunk in response.iter_raw(64 * 1024):
            self._stop_if_closed()
            body = within_bounds(body + chunk)
        encoding = response.headers.get("Content-Encoding", "").lower()
        if encoding == "gzip":
            return within_bounds(zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MOST_BYTES + 1))
        if encoding not in ("", "identity"):
            raise MachineError(f"The page is packed as {encoding!r:.40}, which cannot be read. Try another source.")
        return body

    def _stop_if_closed(self) -> None:
        if self._closed.is_set():
            raise TimeoutError


def within_bounds(body: bytes) -> bytes:
    if len(body) > MOST_BYTES:
        raise MachineError(f"The page is larger than {MOST_BYTES:,} bytes. Try another source.")
    return body

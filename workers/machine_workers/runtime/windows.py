"""The `limits` library counts the requests and tokens of the last minute."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from limits import RateLimitItemPerMinute
from limits.errors import StorageError
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import MovingWindowRateLimiter

from machine_workers.runtime.traffic import TrafficUnknown

_MINUTE = 60
_NO_LIMIT = 10**13


class Windows:
    def __init__(self, redis: Any | None) -> None:
        self._storage: MemoryStorage | RedisStorage = (
            RedisStorage("redis://", connection_pool=redis.connection_pool, key_prefix="machine", wrap_exceptions=True)
            if redis
            else MemoryStorage()
        )
        self._requests = MovingWindowRateLimiter(self._storage)

    def take_request(self, target: str, per_minute: int) -> bool:
        with _reaching_storage():
            return self._requests.hit(RateLimitItemPerMinute(per_minute), "requests", target)

    def has_request(self, target: str, per_minute: int) -> bool:
        with _reaching_storage():
            return self._requests.test(RateLimitItemPerMinute(per_minute), "requests", target)

    def count_tokens(self, target: str, tokens: int) -> None:
        """They are already used, so they count even past the limit."""
        with _reaching_storage():
            self._storage.acquire_sliding_window_entry(f"tokens/{target}", _NO_LIMIT, _MINUTE, tokens)

    def tokens_used(self, target: str) -> float:
        with _reaching_storage():
            before, seconds_in_reach, current, _ = self._storage.get_sliding_window(f"tokens/{target}", _MINUTE)
        return before * seconds_in_reach / _MINUTE + current


@contextmanager
def _reaching_storage() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise TrafficUnknown from error

"""This sets up Redis and the Celery app. A message carries only a task's id, so losing it loses no work."""

import ssl
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from machine_core.records.errors import MachineError, Unavailable
from machine_core.records.text import excerpt
from machine_workers.settings import Settings
from machine_workers.store.scheduling.dispatch import Delivery

TASK_PREFIX = "machine."

_SOCKETS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}


def own_queue(worker: str) -> str:
    """This queue takes the tasks of a job that only some workers can run."""
    return f"worker.{worker}"


def required_broker_url(settings: Settings) -> str:
    if not settings.broker_url or not settings.broker_url.startswith(("redis://", "rediss://")):
        raise MachineError("Set MACHINE_BROKER_URL to redis://HOST:PORT/0, or let `machine up` start everything.")
    return settings.broker_url


def connect_redis(url: str) -> Any:
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    try:
        return Redis.from_url(url, retry=Retry(NoBackoff(), 1), max_connections=100_000, **_SOCKETS)
    except ValueError as error:
        raise MachineError(f"MACHINE_BROKER_URL is not a Redis URL: {error}") from None


def ping(url: str) -> None:
    from redis import RedisError

    try:
        with connect_redis(url) as redis:
            redis.ping()
    except RedisError as error:
        raise Unavailable(f"Redis at {urlsplit(url).netloc.rpartition('@')[2]} cannot be used: {error}") from None


def celery_app(url: str) -> Any:
    from celery import Celery

    app = Celery("machine", broker=url, set_as_current=False)
    if url.startswith("rediss://"):
        _verify_certificates(app, url)
    app.conf.update(
        task_ignore_result=True,
        task_default_queue="control",
        task_publish_retry=False,
        # Leases in SQL do the work of acknowledgements, whose emulation can end a worker when Redis restarts.
        task_acks_late=False,
        broker_transport_options={"ack_emulation": False, "health_check_interval": 5, **_SOCKETS},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def _verify_certificates(app: Any, url: str) -> None:
    """kombu checks none unless told to, and options in a URL would replace ours whole."""
    from kombu.utils.url import parse_url

    given = parse_url(url).get("ssl", {})
    app.conf.broker_url = urlsplit(url)._replace(query="").geturl()
    app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, **given}
    if app.conf.broker_use_ssl["ssl_cert_reqs"] == ssl.CERT_NONE:
        app.conf.broker_use_ssl["ssl_check_hostname"] = False


class Publisher:
    def __init__(self, url: str) -> None:
        self._app = celery_app(url)

    def __call__(self, deliveries: Sequence[Delivery]) -> None:
        from kombu.exceptions import OperationalError
        from redis import RedisError

        try:
            with self._app.producer_or_acquire() as producer:
                for delivery in deliveries:
                    name, shown = TASK_PREFIX + delivery.name, _label(delivery)
                    self._app.send_task(
                        name,
                        [delivery.task],
                        queue=own_queue(delivery.worker) if delivery.worker else delivery.queue,
                        argsrepr=shown,
                        producer=producer,
                        ignore_result=True,
                        declare=[],  # a Redis list needs no declaring
                    )
        except (OperationalError, RedisError, OSError) as error:
            raise Unavailable(f"Redis cannot be used: {error}") from None

    def close(self) -> None:
        self._app.close()


def _label(delivery: Delivery) -> str:
    """Flower shows and searches this as the task's arguments."""
    parts = [f"machine={delivery.machine}"] if delivery.machine else []
    if delivery.case:
        parts += [f"case={excerpt(delivery.case)}", f"trial={delivery.trial}"]
    return " ".join([*parts, f"job={delivery.job}"])

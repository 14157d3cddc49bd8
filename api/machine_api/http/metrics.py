"""Prometheus is given the state of the queues, the jobs and the budgets."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from machine_core.records.money import to_dollars
from machine_workers.store.database.connection import Transaction
from machine_workers.store.ledger import accounts
from machine_workers.store.scheduling import queues

_QUEUE_GAUGES = {
    "backlog": ("depth", "Tasks waiting in the store."),
    "oldest_wait": ("oldest_wait_seconds", "How long the oldest job with a backlog has been running."),
    "in_flight": ("in_flight", "Tasks sent to workers."),
    "slots": ("slots", "Tasks that the live workers can hold."),
    "workers": ("workers", "Live workers."),
}
_MONEY_GAUGES = {
    "spent": "Dollars spent in the period. It falls when an estimate is reversed.",
    "reserved": "Dollars held for calls in flight.",
    "limit": "The budget for the period, in dollars.",
}


@dataclass(frozen=True)
class _Collector:
    """The metrics are read from the store, so every server gives the same figures for the whole team."""

    tx: Transaction

    def collect(self) -> Iterator[Metric]:
        statuses = queues.statuses(self.tx)
        for field, (name, meaning) in _QUEUE_GAUGES.items():
            gauge = GaugeMetricFamily(f"machine_queue_{name}", meaning, labels=["queue"])
            for queue in statuses:
                gauge.add_metric([queue.queue], getattr(queue, field))
            yield gauge

        balances = accounts.shared_balances(self.tx)
        for field, meaning in _MONEY_GAUGES.items():
            gauge = GaugeMetricFamily(f"machine_{field}_usd", meaning, labels=["scope", "period"])
            for balance in (balance for balance in balances if getattr(balance, field) is not None):
                gauge.add_metric([balance.scope, balance.period], to_dollars(getattr(balance, field)))
            yield gauge

        gauge = GaugeMetricFamily("machine_jobs", "Jobs that people submitted.", labels=["status"])
        for status, count in queues.job_counts(self.tx).items():
            gauge.add_metric([status], count)
        yield gauge

        finished, errors = queues.trial_counts(self.tx)
        yield CounterMetricFamily("machine_trials", "Trials finished.", finished)
        yield GaugeMetricFamily("machine_trial_errors", "Trials errored or ungraded, and not yet retried.", errors)


def metrics_page(tx: Transaction) -> Response:
    return Response(generate_latest(_Collector(tx)), media_type=CONTENT_TYPE_LATEST)

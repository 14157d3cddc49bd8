"""These functions write the report that --out asks for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from machine_api.client import Client
from machine_api.dashboard.reports import WRITERS, gathering
from machine_api.dashboard.reports.redaction import Redactor
from machine_api.dashboard.reports.subjects import Subject
from machine_api.operations.results import Diffed
from machine_api.service.records import Job


def write_job(client: Client, out: Path, job: Job, baseline: Diffed | None) -> None:
    against = gathering.of_diff(client.service, *baseline) if baseline else None
    _write(client, out, gathering.of_job(client.service, job, against))


def write_diff(client: Client, out: Path, diffed: Diffed, shortfalls: Sequence[str]) -> None:
    subject = gathering.of_diff(client.service, *diffed)
    _write(client, out, replace(subject, shortfalls=shortfalls))


def _write(client: Client, out: Path, subject: Subject) -> None:
    redact = Redactor(client.keys, [client.address.token] if client.address else [])
    out.write_text(WRITERS[out.suffix.lower()](subject, redact), encoding="utf-8", newline="")

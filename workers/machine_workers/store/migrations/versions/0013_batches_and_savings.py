"""This adds the batches at providers, the calls that wait for them, and what the ledger's entries saved."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def _columns(kind: type, *names: str, optional: bool = False) -> list[sa.Column[object]]:
    return [sa.Column(name, kind(), nullable=optional) for name in names]


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def upgrade() -> None:
    for table, name in {"jobs": "batched", "accounts": "in_batches", "ledger": "saved"}.items():
        op.add_column(table, _counter(name))
    for table, name in {"accounts": "saved", "ledger": "saved_by", "reservations": "batch"}.items():
        op.add_column(table, sa.Column(name, sa.Text))
    op.create_table(
        "batches",
        sa.Column("id", sa.Text, primary_key=True),
        *_columns(sa.Text, "root", "model", "route", "state"),
        *_columns(sa.Text, "remote", "worker", "trouble", optional=True),
        *_columns(sa.Integer, "requests"),
        *_columns(sa.Integer, "most_requests", optional=True),
        *_columns(sa.BigInteger, "size"),
        _counter("answered"),
        *_columns(sa.Double, "made_at", "due_at"),
        *_columns(sa.Double, "ended_at", "missed_at", optional=True),
        *_columns(sa.Boolean, "was_told_to_stop"),
    )
    op.create_index("batches_by_state", "batches", ["state", "due_at"])
    op.create_index("batches_by_root", "batches", ["root"])
    op.create_table(
        "batch_calls",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_columns(sa.BigInteger, "task"),
        *_columns(sa.Text, "job", "root", "asker", "digest", "call", "model", "purpose", "body_hash", "state"),
        *_columns(sa.Integer, "position", "size", "cap", "tries"),
        *_columns(sa.BigInteger, "worst_case", optional=True),
        *_columns(sa.Integer, "status", optional=True),
        *_columns(sa.Text, "batch", "request", "reply", "body", optional=True),
        sqlite_autoincrement=True,
    )
    op.create_index("batch_calls_by_task", "batch_calls", ["task"])
    op.create_index("batch_calls_in_line", "batch_calls", ["state", "root", "position"])
    op.create_index("batch_calls_by_batch", "batch_calls", ["batch", "number"])

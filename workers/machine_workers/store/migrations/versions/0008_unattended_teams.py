"""Priorities, workers' tags, shared rate limits, notifications, schedules, and tokens that overlap."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_OPTIONAL: dict[str, dict[str, type]] = {
    "jobs": {"models": sa.Text, "tags": sa.Text, "unfit": sa.Text, "paused_at": sa.Double},
    "workers": {"about": sa.Text},
    "members": {"old_token_hash": sa.Text, "old_token_until": sa.Double},
    "rate_limits": {"most_tasks": sa.Integer, "adjusted_at": sa.Double},
}


def upgrade() -> None:
    op.add_column("jobs", sa.Column("priority", sa.BigInteger, nullable=False, server_default="0"))
    for table, columns in _OPTIONAL.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind()))
    op.create_table(
        "channels",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("topics", sa.Text, nullable=False),
        sa.Column("last_event", sa.BigInteger, nullable=False),
        sa.Column("not_before", sa.Double, nullable=False),
        sa.Column("failing_since", sa.Double),
    )
    op.create_table(
        "schedules",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("next_at", sa.Double, nullable=False),
        sa.Column("job", sa.Text),
        sa.Column("baseline", sa.Text),
        sa.Column("news", sa.Text),
    )

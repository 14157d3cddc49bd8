"""What each task has spent, the calls of the last minute, the limits that 429s reveal, and reports in pages."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_OPTIONAL: dict[str, dict[str, type]] = {
    "jobs": {"run_costs": sa.Text},
    "accounts": {"waits_for": sa.Text},
    "rate_limits": {"congestion": sa.Text},
}


def upgrade() -> None:
    op.add_column("tasks", sa.Column("spent", sa.BigInteger, nullable=False, server_default="0"))
    for table, columns in _OPTIONAL.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind()))
    op.create_table(
        "recent_calls",
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "report_pages",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cases", sa.Text, nullable=False),
    )

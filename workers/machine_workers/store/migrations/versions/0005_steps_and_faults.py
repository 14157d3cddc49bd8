"""Runs stored step by step, blobs, and what a job knows of its faults."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# Until now only a job's reason told why it had stopped. The first that matches counts.
_CODES = {
    "It waits for its outside proposer.%": "awaiting_proposals",
    "%has no known price%": "no_price",
    "%the job's budget%": "job_budget",
    "%'s budget%": "shared_budget",
    "Paused by %": "requested",
    "Cancelled by %": "requested",
    "The process that ran it ended.": "process_ended",
    "%": "setup",
}


def upgrade() -> None:
    op.create_table(
        "steps",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "run_blobs",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
    )
    op.create_index("run_blobs_by_hash", "run_blobs", ["hash"])
    op.create_table(
        "tool_checks",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sa.Column("raised", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.alter_column("jobs", "dearest_call", new_column_name="max_call_cost")
    op.alter_column("jobs", "brake", new_column_name="held_back")
    for name in ("reason_code", "rejection", "outage_model", "outage_cause", "headline", "caution"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    op.add_column("jobs", sa.Column("outage_since", sa.Double))
    for name in ("uncapped_call", "first_task_cost", "unlisted", "rejections", "first_wave"):
        op.add_column("jobs", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("jobs_by_wave", "jobs", ["parent", "wave"])
    op.create_index("jobs_by_key", "jobs", ["parent", "key"])
    op.add_column("checkpoints", sa.Column("state", sa.Text))
    op.add_column("accounts", sa.Column("overrun", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("accounts", sa.Column("is_session", sa.Boolean, nullable=False, server_default=sa.false()))

    jobs = sa.table("jobs", *map(sa.column, ("status", "reason", "pausing", "reason_code")))
    reason = sa.func.coalesce(jobs.c.reason, jobs.c.pausing)
    codes = [(jobs.c.status == "failed", "failed"), *((reason.like(words), code) for words, code in _CODES.items())]
    op.execute(jobs.update().values(reason_code=sa.case(*codes)))

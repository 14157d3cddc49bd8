"""Reviews by criterion, sign-outs, jobs' working time, and indexes for the dashboard's filters."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "reviews",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("run", "criterion", "member")),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("passed", sa.Boolean, nullable=False),
    )
    op.create_table(
        "sign_outs",
        sa.Column("signature", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("runs_in_brief", "runs", ["number", "status", "passed", "project", "machine", "case_id", "job"])
    op.create_index("events_by_kind", "events", ["kind", "id"])

    # It is known only for a job that was never resumed.
    op.add_column("jobs", sa.Column("worked", sa.Double))
    job = sa.table("jobs", *map(sa.column, ("status", "created_at", "resumed_at", "paused_at", "ended_at", "worked")))
    stopped_at = sa.case(
        (job.c.status == "running", job.c.created_at),
        (job.c.status == "paused", job.c.paused_at),
        else_=job.c.ended_at,
    )
    op.execute(job.update().where(job.c.resumed_at == job.c.created_at).values(worked=stopped_at - job.c.created_at))

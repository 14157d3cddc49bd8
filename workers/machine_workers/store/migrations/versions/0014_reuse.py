"""A job may take the runs of an earlier one."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("reuse", sa.Text()))
    op.add_column("runs", sa.Column("reused_from", sa.Text()))
    is_copy = sa.text("reused_from IS NOT NULL")
    op.create_index("runs_by_original", "runs", ["reused_from"], sqlite_where=is_copy, postgresql_where=is_copy)
    op.create_table(
        "reusable_runs",
        sa.Column("root", sa.Text, primary_key=True),
        sa.Column("suite", sa.Text, primary_key=True),
        sa.Column("case_position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("trial", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("refusal", sa.Text),
    )

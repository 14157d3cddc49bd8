"""The runs that were drawn at random for people to label."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "sample_cases",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("criterion", sa.Text, primary_key=True),
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("lot", sa.BigInteger, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("is_high", sa.Boolean),
        sa.Column("high_share", sa.Double),
        sa.Column("drawn_at", sa.Double),
    )
    is_drawn = sa.text("drawn_at IS NOT NULL")
    op.create_index("sample_cases_by_run", "sample_cases", ["run"], sqlite_where=is_drawn, postgresql_where=is_drawn)

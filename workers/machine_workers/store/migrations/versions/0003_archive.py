"""The archive of each machine's loops, and what outside proposers hand in."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "revisions",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("machine", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("built_by", "body", "files", "scores")),
    )
    op.create_index("revisions_by_builder", "revisions", ["built_by"], unique=True)
    op.create_table(
        "proposals", sa.Column("job", sa.Text, primary_key=True), sa.Column("body", sa.Text, nullable=False)
    )

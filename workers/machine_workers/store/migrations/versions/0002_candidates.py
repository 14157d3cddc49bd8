"""Candidates, and how each version came to be."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TEXTS = (
    *("id", "project", "machine", "manifest", "snapshot", "base", "against", "case_set"),
    *("change", "harness", "model", "job", "member"),
)


def upgrade() -> None:
    op.add_column("versions", sa.Column("previous", sa.Integer))
    op.add_column("versions", sa.Column("candidate", sa.Text))
    op.add_column("versions", sa.Column("forced", sa.Text))
    op.create_table(
        "candidates",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), autoincrement=True, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in _TEXTS),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("decision", sa.Text),
        sa.Column("withdrawn", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sqlite_autoincrement=True,
    )
    op.create_index("candidates_by_id", "candidates", ["id"], unique=True)
    op.create_index("candidates_by_machine", "candidates", ["project", "machine", "number"])

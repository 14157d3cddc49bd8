"""Checkpoints, and Tinker's price list."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "checkpoints",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("base_model", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
    )
    op.create_table(
        "tinker_prices",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("price", sa.Text, nullable=False),
        sa.Column("read_at", sa.Double, nullable=False),
    )

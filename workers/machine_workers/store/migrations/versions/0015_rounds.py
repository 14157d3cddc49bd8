"""The random order of a suite's cases, and the trials that it has not let out."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("seed", sa.Integer()))
    op.add_column("jobs", sa.Column("withheld", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("dropped", sa.Boolean(), nullable=False, server_default=sa.false()))
